//! The writing part of `restart`: in what order the targets start, and how long they are followed.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::{
    Args,
    target::{Restart, Step},
};
use crate::{
    cli::{survey::Survey, terminal},
    evidence::canary::{self, CANARY_WAIT, MOST_FAILURES},
    model::{listed, show_duration},
};

const POLL: Duration = Duration::from_secs(1);

pub struct Run<'a> {
    survey: &'a mut Survey,
    args: &'a Args,
    started: Instant,
    /// Those that have begun, and are followed to their end.
    followed: Vec<Restart>,
    /// How each canary has failed.
    failures: Vec<String>,
}

impl<'a> Run<'a> {
    pub fn new(survey: &'a mut Survey, args: &'a Args, started: Instant) -> Self {
        Self { survey, args, started, followed: Vec::new(), failures: Vec::new() }
    }

    pub async fn all_at_once(mut self, restarts: Vec<Restart>) -> Result<()> {
        for restart in restarts {
            self.begin(restart).await?;
        }
        self.follow_to_the_end().await?;
        ensure!(self.failures.is_empty(), "{}", self.failures.join("\n"));
        Ok(())
    }

    /// Restarts by the controller's rule: one target goes first, the rest follow once it works, and two failures halt
    /// them.
    pub async fn canary_first(mut self, restarts: Vec<Restart>) -> Result<()> {
        let (mut waiting, unranked): (Vec<_>, Vec<_>) =
            restarts.into_iter().partition(|restart| restart.rank.is_some());
        for restart in unranked {
            self.begin(restart).await?;
        }
        waiting.sort_by_key(|restart| restart.rank);
        let mut is_untried = canary::is_needed(waiting.len());
        while is_untried {
            if self.failures.len() >= MOST_FAILURES {
                bail!(
                    "{}\nhalted before {}; correct the source, or add --force",
                    self.failures.join("\n"),
                    listed(waiting.iter().map(Restart::name))
                );
            }
            is_untried = !self.try_out(waiting.remove(0)).await?;
        }
        self.all_at_once(waiting).await
    }

    /// Restarts the canary, and says whether the others may go.
    async fn try_out(&mut self, mut canary: Restart) -> Result<bool> {
        terminal::print(&canary.line("goes first"))?;
        self.write(&mut canary, true).await?;
        let began = Instant::now();
        canary.is_canary = true;
        loop {
            tokio::time::sleep(POLL).await;
            match self.follow(&mut canary).await? {
                Step::Done => return Ok(true),
                Step::Failing(failure) => {
                    self.failures.push(failure);
                    return Ok(false);
                }
                Step::Working => break,
                Step::Waiting if began.elapsed() >= CANARY_WAIT => break,
                Step::Waiting | Step::Faltering => self.check_time(std::slice::from_ref(&canary))?,
            }
        }
        canary.is_canary = false;
        self.keep(canary);
        Ok(true)
    }

    async fn begin(&mut self, mut restart: Restart) -> Result<()> {
        self.write(&mut restart, self.args.wait).await?;
        self.keep(restart);
        Ok(())
    }

    fn keep(&mut self, restart: Restart) {
        if self.args.wait || restart.evicts() {
            self.followed.push(restart);
        }
    }

    /// Pods are listed only for a restart that will be followed, so that a stamp needs no right to them.
    async fn write(&mut self, restart: &mut Restart, is_followed: bool) -> Result<()> {
        if is_followed || restart.evicts() {
            restart.note_pods(self.survey).await?;
        }
        if !restart.evicts() {
            restart.stamp(self.survey).await?;
            terminal::print(&restart.line(&restart.deed()))?;
        }
        Ok(())
    }

    /// Takes one restart's next step, and prints its progress if that is new.
    async fn follow(&mut self, restart: &mut Restart) -> Result<Step> {
        let step = restart.follow(self.survey).await?;
        if let Some(news) = restart.take_news() {
            terminal::print(&restart.line(&news))?;
        }
        Ok(step)
    }

    async fn follow_to_the_end(&mut self) -> Result<()> {
        while !self.followed.is_empty() {
            tokio::time::sleep(POLL).await;
            for mut restart in std::mem::take(&mut self.followed) {
                match self.follow(&mut restart).await? {
                    Step::Done => {}
                    Step::Failing(failure) => bail!("{failure}"),
                    Step::Waiting | Step::Faltering | Step::Working => self.followed.push(restart),
                }
            }
            self.check_time(&self.followed)?;
        }
        Ok(())
    }

    fn check_time(&self, unfinished: &[Restart]) -> Result<()> {
        ensure!(
            unfinished.is_empty() || self.started.elapsed() < self.args.timeout,
            "not done after {}: {}",
            show_duration(self.args.timeout),
            listed(unfinished.iter().map(Restart::unfinished))
        );
        Ok(())
    }
}
