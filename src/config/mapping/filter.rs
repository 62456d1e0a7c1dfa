//! A JSONPath filter that picks entries of a list.

use jsonpath_rust::{
    parser::model::{
        self as syntax, Comparable, Comparison, FilterAtom, FnArg, JpQuery, Literal, Segment, Selector, SingularQuery,
        SingularQuerySegment, Test, TestFunction,
    },
    query::js_path_process,
};
use serde_json::Value;

use super::variables::{MissingLabel, fill_labels, has_variable};
use crate::model::Labels;

#[derive(Clone, Debug)]
pub(crate) struct Filter {
    expression: syntax::Filter,
    /// The fields of an entry that decide whether it is picked: they are kept in excerpts and guard the patch.
    pub reads: Vec<Vec<String>>,
}

impl Filter {
    pub fn new(mut expression: syntax::Filter) -> Result<Self, &'static str> {
        let (mut reads, mut refusal) = (Vec::new(), None);
        visit(&mut expression, &mut |operand| match operand {
            Operand::Field(names) if !reads.contains(&names) => reads.push(names),
            Operand::Root => refusal = Some("a filter can read only its own entry; start with `@`, not `$`"),
            // `match` and `search` would read the label's value as a regular expression.
            Operand::Argument(text) if has_variable(text) => {
                refusal = Some("a variable cannot be a function's argument; compare it with `==`");
            }
            _ => {}
        });
        match refusal {
            Some(refusal) => Err(refusal),
            None => Ok(Self { expression, reads }),
        }
    }

    /// The positions of the entries that pass. Labels are put into the parsed filter, so they are only ever text.
    pub fn pick(&self, list: &Value, labels: &Labels) -> Result<Vec<usize>, MissingLabel> {
        let (mut expression, mut missing) = (self.expression.clone(), None);
        visit(&mut expression, &mut |operand| {
            if let Operand::Text(text) = operand {
                match fill_labels(text, labels) {
                    Ok(filled) => *text = filled.into_owned(),
                    Err(label) => missing = Some(label),
                }
            }
        });
        if let Some(label) = missing {
            return Err(label);
        }
        let query = JpQuery::new(vec![Segment::Selector(Selector::Filter(expression))]);
        let picked = js_path_process(&query, list).unwrap_or_default();
        let entries = list.as_array().into_iter().flatten().enumerate();
        Ok(entries
            .filter(|(_, entry)| picked.iter().any(|hit| std::ptr::eq(hit.val, *entry)))
            .map(|(i, _)| i)
            .collect())
    }
}

enum Operand<'a> {
    Text(&'a mut String),
    Argument(&'a str),
    /// The names after `@`, up to anything that is not a name.
    Field(Vec<String>),
    Root,
}

type Visitor<'v> = dyn FnMut(Operand<'_>) + 'v;

fn visit(filter: &mut syntax::Filter, visitor: &mut Visitor<'_>) {
    match filter {
        syntax::Filter::Or(parts) | syntax::Filter::And(parts) => {
            for part in parts {
                visit(part, visitor);
            }
        }
        syntax::Filter::Atom(FilterAtom::Filter { expr, .. }) => visit(expr, visitor),
        syntax::Filter::Atom(FilterAtom::Test { expr, .. }) => visit_test(expr, visitor),
        syntax::Filter::Atom(FilterAtom::Comparison(comparison)) => {
            use Comparison::{Eq, Gt, Gte, Lt, Lte, Ne};
            let (Eq(left, right)
            | Ne(left, right)
            | Gt(left, right)
            | Gte(left, right)
            | Lt(left, right)
            | Lte(left, right)) = &mut **comparison;
            visit_comparable(left, visitor);
            visit_comparable(right, visitor);
        }
    }
}

fn visit_comparable(comparable: &mut Comparable, visitor: &mut Visitor<'_>) {
    match comparable {
        Comparable::Literal(Literal::String(text)) => visitor(Operand::Text(text)),
        Comparable::Literal(_) => {}
        Comparable::Function(function) => visit_function(function, visitor),
        Comparable::SingularQuery(SingularQuery::Root(_)) => visitor(Operand::Root),
        Comparable::SingularQuery(SingularQuery::Current(segments)) => {
            let names = segments.iter().map_while(|segment| match segment {
                SingularQuerySegment::Name(name) => Some(name.clone()),
                SingularQuerySegment::Index(_) => None,
            });
            visitor(Operand::Field(names.collect()));
        }
    }
}

fn visit_test(test: &mut Test, visitor: &mut Visitor<'_>) {
    match test {
        Test::AbsQuery(_) => visitor(Operand::Root),
        Test::Function(function) => visit_function(function, visitor),
        Test::RelQuery(segments) => {
            let names = segments.iter().map_while(|segment| match segment {
                Segment::Selector(Selector::Name(name)) => Some(name.clone()),
                _ => None,
            });
            visitor(Operand::Field(names.collect()));
            for segment in segments {
                // An inner filter reads below the field just named, which is kept whole.
                if let Segment::Selector(Selector::Filter(inner)) = segment {
                    visit(inner, &mut |operand| {
                        if !matches!(operand, Operand::Field(_)) {
                            visitor(operand);
                        }
                    });
                }
            }
        }
    }
}

fn visit_function(function: &mut TestFunction, visitor: &mut Visitor<'_>) {
    let arguments = match function {
        TestFunction::Custom(_, arguments) => arguments.iter_mut().collect(),
        TestFunction::Length(argument) => vec![&mut **argument],
        TestFunction::Value(argument) | TestFunction::Count(argument) => vec![argument],
        TestFunction::Search(text, pattern) | TestFunction::Match(text, pattern) => vec![text, pattern],
    };
    for argument in arguments {
        match argument {
            FnArg::Literal(Literal::String(text)) => visitor(Operand::Argument(text)),
            FnArg::Literal(_) => {}
            FnArg::Test(test) => visit_test(test, visitor),
            FnArg::Filter(filter) => visit(filter, visitor),
        }
    }
}
