//! The writing part of `restart`: in what order the targets start, and how long they are followed.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use jiff::Timestamp;

use super::target::{ManualRestart, RestartStep};
use crate::{
    cli::{
        canaries,
        flags::WaitFlags,
        state::live_objects::{AT_ONCE, LiveObjects},
    },
    decide::trial::{Gate, Participation, Trial},
    model::{listed, show_duration},
};

const POLL: Duration = Duration::from_secs(1);

pub struct Run<'a> {
    live_objects: &'a mut LiveObjects,
    waiting: WaitFlags,
    started: Instant,
    /// Those that have begun, and are followed to their end.
    followed: Vec<ManualRestart>,
    /// How each canary has failed.
    failures: Vec<String>,
}

impl<'a> Run<'a> {
    pub fn new(live_objects: &'a mut LiveObjects, waiting: WaitFlags, started: Instant) -> Self {
        Self { live_objects, waiting, started, followed: Vec::new(), failures: Vec::new() }
    }

    pub async fn all_at_once(mut self, restarts: Vec<ManualRestart>) -> Result<()> {
        self.begin(restarts).await?;
        self.follow_to_the_end().await?;
        ensure!(self.failures.is_empty(), "{}", self.failures.join("\n"));
        Ok(())
    }

    /// Restarts by the controller's rules: the cheapest target goes first, and the rest follow once a pod of it has soaked.
    pub async fn canary_first(mut self, restarts: Vec<ManualRestart>) -> Result<()> {
        let entries: BTreeMap<_, _> =
            restarts.iter().filter_map(|it| Some((it.key.clone(), it.entry.clone()?))).collect();
        let (mut trial, mut waiters) = (Trial::default(), canaries::waiters(&entries));
        let (mut free, mut waiting, mut trying) = (Vec::new(), Vec::new(), Vec::new());
        for mut restart in restarts {
            let Some(participation) = waiters.remove(&restart.key) else {
                free.push(restart);
                continue;
            };
            restart.changes = participation.changes().cloned().collect();
            trial.set(&restart.key, participation);
            waiting.push(restart);
        }
        self.begin(free).await?;
        loop {
            canaries::review(&mut trial, Timestamp::now());
            let gate = |restart: &ManualRestart| trial.gate(&restart.key, &restart.changes);
            let mut starting: Vec<ManualRestart> =
                waiting.extract_if(.., |restart| *gate(restart) == Gate::Open).collect();
            if waiting.is_empty() {
                trying.into_iter().for_each(|canary| self.keep(canary));
                return self.all_at_once(starting).await;
            }
            if starting.is_empty() && waiting.iter().all(|restart| matches!(gate(restart), Gate::Halted { .. })) {
                let (failures, spared) = (self.failures.join("\n"), listed(waiting.iter().map(ManualRestart::name)));
                bail!("{failures}\nhalted before {spared}; correct the source, or add --force");
            }
            for canary in &mut starting {
                canary.tell("goes first")?;
                canary.is_canary = true;
            }
            self.write(&mut starting).await?;
            trying.append(&mut starting);
            tokio::time::sleep(POLL).await;
            ManualRestart::look_at(&mut trying, self.live_objects).await?;
            for canary in std::mem::take(&mut trying) {
                trying.extend(self.try_out(canary, &mut trial).await?);
            }
            self.check_time(&trying)?;
        }
    }

    /// Takes a canary's next step, and tells the trial. Gives the canary back while there is no verdict.
    async fn try_out(&mut self, mut canary: ManualRestart, trial: &mut Trial) -> Result<Option<ManualRestart>> {
        let step = self.follow(&mut canary).await?;
        let stage = canary.entry.as_ref().and_then(|entry| entry.stage);
        let mut participation = Participation { stage, trier: canary.trier.clone(), ..Participation::default() };
        if canary.has_proof {
            participation.proven.clone_from(&canary.changes);
        }
        trial.set(&canary.key, participation);
        match step {
            RestartStep::Failing(failure) => self.failures.push(failure),
            RestartStep::Waiting if canary.has_proof => self.keep(canary),
            RestartStep::Done if canary.has_proof => {}
            RestartStep::Waiting | RestartStep::Done => return Ok(Some(canary)),
        }
        Ok(None)
    }

    async fn begin(&mut self, mut restarts: Vec<ManualRestart>) -> Result<()> {
        self.write(&mut restarts).await?;
        restarts.into_iter().for_each(|restart| self.keep(restart));
        Ok(())
    }

    /// Whether the command stays until this restart is done.
    fn outlasts(&self, restart: &ManualRestart) -> bool {
        self.waiting.wait || restart.evicts()
    }

    fn keep(&mut self, restart: ManualRestart) {
        if self.outlasts(&restart) {
            self.followed.push(restart);
        }
    }

    async fn write(&mut self, restarts: &mut [ManualRestart]) -> Result<()> {
        for batch in restarts.chunks_mut(AT_ONCE) {
            let live_objects = &*self.live_objects;
            // A stamp that is not followed needs no right to list the pods.
            let followed = batch.iter_mut().filter(|restart| restart.is_canary || self.outlasts(restart));
            ManualRestart::note_pods(followed.collect(), live_objects).await?;
            let first_try = async |restart: &mut ManualRestart| {
                if restart.evicts() { Ok(false) } else { restart.try_stamp(live_objects).await }
            };
            let answers = join_all(batch.iter_mut().map(first_try)).await;
            // Whatever was written is told before any failure ends the command.
            let mut failure = None;
            for (restart, answer) in batch.iter_mut().zip(answers) {
                let written = match answer {
                    Ok(_) if restart.evicts() => continue,
                    Ok(true) => Ok(()),
                    Ok(false) => restart.stamp(self.live_objects).await,
                    Err(error) => Err(error),
                };
                match written {
                    Ok(()) => restart.tell(&restart.deed())?,
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
            if let Some(failure) = failure {
                return Err(failure);
            }
        }
        Ok(())
    }

    /// Takes one restart's next step, and prints its progress if that is new.
    async fn follow(&mut self, restart: &mut ManualRestart) -> Result<RestartStep> {
        let step = restart.follow(self.live_objects).await?;
        if let Some(news) = restart.take_news() {
            restart.tell(&news)?;
        }
        Ok(step)
    }

    async fn follow_to_the_end(&mut self) -> Result<()> {
        while !self.followed.is_empty() {
            tokio::time::sleep(POLL).await;
            ManualRestart::look_at(&mut self.followed, self.live_objects).await?;
            for mut restart in std::mem::take(&mut self.followed) {
                match self.follow(&mut restart).await? {
                    RestartStep::Done => {}
                    RestartStep::Failing(failure) => bail!("{failure}"),
                    RestartStep::Waiting => self.followed.push(restart),
                }
            }
            self.check_time(&self.followed)?;
        }
        Ok(())
    }

    fn check_time(&self, unfinished: &[ManualRestart]) -> Result<()> {
        ensure!(
            unfinished.is_empty() || !self.waiting.is_late(self.started),
            "not done after {}: {}",
            show_duration(self.waiting.timeout),
            listed(unfinished.iter().map(ManualRestart::unfinished))
        );
        Ok(())
    }
}
