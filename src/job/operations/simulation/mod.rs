//! Fault simulation: whatever requests fail and however runs overlap, nothing is lost or applied twice.
//!
//! A seed fixes the events, the jobs, the jumps of the clock and each client's sequence of faults. The
//! jobs race on real threads, so a failing seed may need a few tries to fail again.
//!
//! `SILT_SIMULATION_SEEDS` says how many seeds to run, and `SILT_SIMULATION_FIRST_SEED` from which on.
//! `SILT_SIMULATION_SECONDS` ends the run sooner.

mod database;
mod store;
mod world;

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::store::{Client, FAULTS, Plan};
use self::world::{DAY_MICROS, Kind, World};
use crate::{Project, Report};

type Job = fn(&Project) -> Report;

const JOBS: [(&str, Job); 12] = [
    ("sync", Project::sync),
    ("sync", Project::sync),
    ("sync", Project::sync),
    ("sync one", database::sync_one),
    ("erase", database::erase),
    ("ingest", Project::ingest),
    ("merge", Project::merge),
    ("rebuild", Project::rebuild),
    ("retry", Project::retry_rejected),
    ("maintain", |project| project.maintain(Duration::from_secs(7 * 86_400))),
    ("maintain 0s", |project| project.maintain(Duration::ZERO)),
    ("maintain 0s", |project| project.maintain(Duration::ZERO)),
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("SILT_SIMULATION_{name}")).map_or(default, |number| number.parse().unwrap())
}

/// Returns how many faults were injected.
fn simulate(seed: u64, unconditional: Option<&'static str>) -> Result<usize, String> {
    let mut random = Rng::with_seed(seed);
    let mut world = World::new([Kind::History, Kind::CopyOnWrite, Kind::ShortRaw][seed as usize % 3], unconditional)
        .with_database();
    for round in 0..6 {
        (0..random.usize(1..14)).for_each(|_| world.deliver(&mut random));
        world.pass([0, 0, 1, 8, 31][random.usize(..5)] * DAY_MICROS);
        let racers: Vec<_> = (0..random.usize(2..5)).map(|_| racer(&world, &mut random)).collect();
        world
            .database
            .iter_mut()
            .for_each(|own| own.must_erase |= racers.iter().any(|((name, _), ..)| *name == "erase"));
        let outcomes: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = racers.iter().map(|((_, job), _, project)| scope.spawn(|| job(project))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap().into_result()).collect()
        });
        for (((name, _), plan, _), outcome) in racers.iter().zip(outcomes) {
            if let (Err(error), 0.0, None) = (outcome, plan.fault_rate, plan.at_write) {
                return Err(format!("round {round}: `{name}` failed with no fault of its own: {error}"));
            }
        }
        // Otherwise the next round starts from whatever this one left half done.
        if round == 5 || random.u8(..4) == 0 {
            world.check().map_err(|difference| format!("round {round}: {difference}"))?;
        }
    }
    Ok(world.bucket.faults.load(Ordering::Relaxed))
}

fn racer(world: &World, random: &mut Rng) -> ((&'static str, Job), Plan, Project) {
    let plan = Plan {
        fault_rate: [0.0, 0.0, 0.01, 0.05][random.usize(..4)],
        stall_rate: [0.0, 0.02, 0.1][random.usize(..3)],
        at_write: (random.u8(..3) == 0).then(|| (random.usize(..14), FAULTS[random.usize(..FAULTS.len())])),
        dies: random.bool(),
    };
    (JOBS[random.usize(..JOBS.len())], plan, world.start(Client::new(&world.bucket, plan, random.u64(..))))
}

#[test]
fn racing_runs_on_a_faulty_store_end_as_the_model_does() {
    let (first, start) = (setting("FIRST_SEED", 0), Instant::now());
    let seeds =
        (first..first + setting("SEEDS", 6)).take_while(|_| start.elapsed().as_secs() < setting("SECONDS", u64::MAX));
    let faults: Vec<usize> =
        seeds.map(|seed| simulate(seed, None).unwrap_or_else(|error| panic!("seed {seed}, {error}"))).collect();
    println!("{} seeds passed, with {} faults", faults.len(), faults.iter().sum::<usize>());
}

#[test]
fn a_commit_that_can_replace_another_is_found() {
    let found =
        (0..200).find_map(|seed| simulate(seed, Some("_delta_log")).err().filter(|error| error.contains("\nand not")));
    assert!(found.is_some(), "the simulation has lost its teeth");
}

/// The sync ingests, quarantines, writes a ledger segment, merges both tables, and vacuums after a long pause.
#[test]
fn every_write_of_a_sync_can_fail() {
    let sync = |plan: Plan| {
        let (mut world, mut random) = (World::new(Kind::History, None), Rng::with_seed(1));
        world.deliver(&mut random);
        world.check().unwrap();
        let _ = world.start_healthy().rebuild().into_result().unwrap();
        world.pass(31 * DAY_MICROS);
        (0..33).for_each(|_| world.deliver(&mut random));
        let client = Client::new(&world.bucket, plan, 0);
        let _ = world.start(client.clone()).sync();
        world.check().unwrap_or_else(|difference| panic!("{plan:?}: {difference}"));
        client.writes.load(Ordering::SeqCst)
    };
    let writes = sync(Plan::default());
    assert!(writes >= 12, "only {writes} writes");
    for (write, fault) in (0..writes).flat_map(|write| FAULTS.map(|fault| (write, fault))) {
        sync(Plan {
            at_write: Some((write, fault)),
            dies: (write + fault as usize).is_multiple_of(2),
            ..Plan::default()
        });
    }
}

#[test]
fn a_store_that_ignores_conditions_is_refused_before_any_commit() {
    let mut world = World::new(Kind::History, Some(""));
    world.deliver(&mut Rng::with_seed(1));
    assert!(world.check().unwrap_err().contains("ignores conditional puts"));
    assert!(!world.start_healthy().lake.open(crate::lake::Layer::Raw, "orders").unwrap().exists());
}

/// One of these failures leaves a checkpoint with no pointer, which the log must not be cut back to.
#[test]
fn every_write_of_maintain_can_fail_a_month_before_the_log_expires() {
    for write in 0.. {
        let (mut world, mut random) = (World::new(Kind::History, None), Rng::with_seed(1));
        for _ in 0..2 {
            world.deliver(&mut random);
            world.check().unwrap();
        }
        let plan = Plan { at_write: Some((write, store::Fault::Refused)), dies: true, ..Plan::default() };
        let client = Client::new(&world.bucket, plan, 0);
        let _ = world.start(client.clone()).maintain(Duration::MAX);
        world.pass(31 * DAY_MICROS);
        world.deliver(&mut random);
        world.check().unwrap_or_else(|difference| panic!("write {write}: {difference}"));
        if client.writes.load(Ordering::SeqCst) <= write {
            break;
        }
    }
}
