//! One part of an explanation, and its two forms: text, and JSON with the same fields. Pure.

use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Map, Value};

use crate::{
    cli::terminal::{Palette, columns},
    model::ObjectKey,
    report::TargetView,
};

/// The width of a field's label.
const LABEL: usize = 13;

#[derive(Default)]
pub struct Section {
    /// What it is about. The closing notes are about nothing.
    pub object: Option<ObjectKey>,
    /// All that there is to say, where it has no fields.
    pub remark: Option<String>,
    /// The text before the fields.
    pub heading: String,
    /// The workload's owners, from its own upwards. The text has them in the heading.
    pub owners: Vec<ObjectKey>,
    pub status: Option<TargetView>,
    pub fields: Fields,
}

pub type Fields = Vec<(&'static str, Field)>;

/// One without content is left out.
pub enum Field {
    Text(Option<String>),
    Lines(Vec<String>),
    /// The names of its columns, and its rows.
    Table(&'static [&'static str], Vec<Vec<String>>),
    /// A line that says that a table has no rows.
    NoRows(&'static str),
}

impl From<String> for Field {
    fn from(text: String) -> Self {
        Self::Text(Some(text))
    }
}

impl Section {
    pub fn remark(object: ObjectKey, remark: String) -> Self {
        Self { object: Some(object), remark: Some(remark), ..Self::default() }
    }

    pub fn text(&self, palette: Palette) -> String {
        let mut text = self.remark.as_ref().map(|remark| palette.paragraph("", remark)).unwrap_or_default();
        for (label, field) in &self.fields {
            for (at, line) in field.lines(palette).iter().enumerate() {
                let label = if at == 0 { format!("{label}:") } else { String::new() };
                text += &palette.paragraph(&palette.bold(&format!("{label:<LABEL$}")), line);
            }
        }
        let gap = if self.heading.is_empty() || text.is_empty() { "" } else { "\n" };
        format!("{}{gap}{text}", self.heading)
    }
}

impl Field {
    pub fn table_or(columns: &'static [&'static str], rows: Vec<Vec<String>>, if_empty: &'static str) -> Self {
        if rows.is_empty() { Self::NoRows(if_empty) } else { Self::Table(columns, rows) }
    }

    /// Columns that do not fit become sentences.
    fn lines(&self, palette: Palette) -> Vec<String> {
        match self {
            Self::Text(text) => text.iter().cloned().collect(),
            Self::Lines(lines) => lines.clone(),
            Self::NoRows(line) => vec![(*line).into()],
            Self::Table(_, rows) => {
                let lines = columns(rows);
                let fits = |line: &String| palette.fits(&format!("{:LABEL$}{}", "", line.trim_end()));
                let sentence = |row: &Vec<String>| format!("{}: {}", row[0], row[1..].join("; "));
                if lines.iter().all(fits) { lines } else { rows.iter().map(sentence).collect() }
            }
        }
    }

    fn value(&self) -> Option<Value> {
        match self {
            Self::Text(text) => text.clone().map(Value::from),
            Self::Lines(lines) if !lines.is_empty() => Some(lines.clone().into()),
            Self::NoRows(_) => Some(Value::Array(Vec::new())),
            Self::Table(names, rows) if !rows.is_empty() => {
                let object = |row: &Vec<String>| -> Map<_, _> {
                    names.iter().zip(row).map(|(name, cell)| ((*name).into(), cell.as_str().into())).collect()
                };
                Some(rows.iter().map(object).collect())
            }
            Self::Lines(_) | Self::Table(..) => None,
        }
    }
}

impl Serialize for Section {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some(object) = &self.object {
            let (namespace, kind, name) = (&object.namespace, &object.kind, &object.name);
            for (key, text) in [("namespace", namespace), ("group", &kind.group), ("kind", &kind.kind), ("name", name)]
            {
                map.serialize_entry(key, text)?;
            }
        }
        if let Some(remark) = &self.remark {
            map.serialize_entry("remark", remark)?;
        }
        if !self.owners.is_empty() {
            map.serialize_entry("owners", &self.owners)?;
        }
        for (label, field) in &self.fields {
            if let Some(value) = field.value() {
                map.serialize_entry(&camel_case(label), &value)?;
            }
        }
        if let Some(status) = &self.status {
            map.serialize_entry("status", status)?;
        }
        map.end()
    }
}

/// `Next step` becomes `nextStep`.
fn camel_case(label: &str) -> String {
    let mut words = label.split(' ');
    let first = words.next().unwrap_or_default().to_lowercase();
    words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..])
}
