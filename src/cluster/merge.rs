//! A merge in three stages.
//!
//! 1. **Deal** reads a run of raw events, and sends each to the share that its key is in.
//! 2. **Fold** applies one share's events, as a local merge would, and writes the new files.
//! 3. **Settle** gathers every share's masks of some files, and writes their deletion vectors.
//!
//! A stage that runs twice writes its files twice. Only one attempt's are committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::order::{Driver, Inbox, Outbox, Parcel, Task};
use crate::change::key::Print;
use crate::lake::index::Index;
use crate::lake::portable::{Patch, Portable, PortableFile};
use crate::lake::store::{Local, Remote};
use crate::lake::{DataFile, Draft, Fragment, Lake, Table, Writer};
use crate::merge::{Applied, Merge, Outcome, Pending, Shape, Share, Spread, Work};
use crate::progress::Progress;
use crate::raw::ROLES;
use crate::{Error, ErrorKind, Result};

/// What the first two stages both need.
#[derive(Clone, Deserialize, Serialize)]
pub struct Deal {
    raw: Portable,
    shape: Shape,
    shares: u32,
    memory_bytes: usize,
}

#[derive(Deserialize, Serialize)]
pub struct Fold {
    deal: Deal,
    target: Portable,
    applied: Applied,
    last_arrival: i64,
}

#[derive(Deserialize, Serialize)]
pub struct Settle {
    /// With no files: they come in parcels.
    target: Portable,
    key: Vec<String>,
}

/// What the last two stages send.
#[derive(Default, Deserialize, Serialize)]
struct Folded {
    patch: Patch,
    outcomes: Vec<Outcome>,
    /// For each share that had a hand in this, a checksum of all that it did to the old files.
    seals: Vec<(u32, u64)>,
}

impl Spread for Driver {
    fn apply(&self, work: &Work<'_>, draft: &mut Draft, applied: &Applied) -> Result<Option<Outcome>> {
        let (&Work { raw, shape, last_arrival, memory_bytes }, first) = (work, applied.arrival);
        let Some(shares) = self.parts((last_arrival - first) as u64) else { return Ok(None) };
        let deal = Deal { raw: Portable::of(raw, &raw.files())?, shape: shape.clone(), shares, memory_bytes };
        let fold = Fold {
            deal: deal.clone(),
            target: Portable::of(draft, &draft.files())?,
            applied: applied.clone(),
            last_arrival,
        };
        let settle = Settle { target: Portable::of(draft, &[])?, key: shape.key_names.clone() };
        let stages = [Task::Deal(deal), Task::Fold(Box::new(fold)), Task::Settle(settle)].map(|task| self.order(task));
        let end_of = |part: u32| first + (last_arrival - first) * i64::from(part) / i64::from(shares);
        let runs =
            (0..shares).map(|part| Parcel::new(part, &(end_of(part), end_of(part + 1)))).collect::<Result<_>>()?;

        let mut outcome = Outcome { applied: applied.clone(), ..Outcome::default() };
        let (mut seals, mut reported) = (Vec::new(), 0);
        for parcel in self.transport.run(stages.into(), runs)? {
            let folded: Folded = parcel.note()?;
            draft.take_in(folded.patch)?;
            seals.extend(folded.seals);
            reported += folded.outcomes.len();
            folded.outcomes.into_iter().for_each(|share| outcome.include(share));
        }
        seals.sort_unstable();
        seals.dedup();
        if (reported, seals.len()) != (shares as usize, shares as usize) {
            let message = "the cluster lost a part of the merge, or mixed two attempts at one";
            return Err(Error::new(ErrorKind::Missing, message).hint("run again"));
        }
        Ok(Some(outcome))
    }
}

impl Deal {
    /// Each parcel that comes in is a run of arrivals. Each that goes out is a Parquet file of one share's events.
    pub fn run(&self, lake: &Lake, inbox: Inbox<'_>, outbox: Outbox<'_>) -> Result<()> {
        let raw = self.raw.open(lake)?;
        let (key, schema) = (self.shape.key_of(&raw)?, self.shape.event_schema());
        for parcel in inbox {
            let parcel = parcel?;
            // A share with no event still has its part to play in a truncate.
            outbox(Parcel::new(parcel.label, &None::<PortableFile>)?.to_batch()?)?;
            let (mut after, last): (i64, i64) = parcel.note()?;
            let pending = Pending::between(&raw, after, last)?;
            while after < last {
                let slice = pending.slice(after, Some(last), self.memory_bytes / 2, Fragment::memory)?;
                let batches = Fragment::read_all(&slice.fragments, &schema)?;
                let rows = batches.par_iter().map(|batch| Ok(self.rows_by_share(&key.prints(batch)?)));
                let rows = rows.collect::<Result<Vec<_>>>()?;
                let pack = |share: u32| {
                    let own =
                        batches.iter().zip(&rows).map(|(batch, rows)| take_record_batch(batch, &rows[share as usize]));
                    self.pack(share, &schema, &own.collect::<Result<Vec<_>, _>>()?)
                };
                for parcels in (0..self.shares).into_par_iter().map(pack).collect::<Result<Vec<_>>>()? {
                    parcels.iter().try_for_each(|parcel| outbox(parcel.to_batch()?))?;
                }
                after = slice.last_arrival;
            }
        }
        Ok(())
    }

    fn rows_by_share(&self, prints: &[Print]) -> Vec<UInt32Array> {
        let mut rows = vec![Vec::new(); self.shares as usize];
        (0..).zip(prints).for_each(|(row, &print)| rows[Share::of(print, self.shares).index as usize].push(row));
        rows.into_iter().map(UInt32Array::from).collect()
    }

    fn pack(&self, share: u32, schema: &SchemaRef, events: &[arrow::array::RecordBatch]) -> Result<Vec<Parcel>> {
        let memory = Lake::new(Arc::new(Remote::new(Arc::new(object_store::memory::InMemory::new()), "memory:")))
            .with_roles(ROLES);
        let table = self.raw.without_files().open(&memory)?;
        let mut writer = Writer::new(&table, schema.clone(), &[]);
        events.iter().try_for_each(|batch| writer.write(batch))?;
        let parcel = |file: &DataFile| {
            let content = memory.store.read(&table.path_of(file.name()))?;
            Ok(Parcel::new(share, &PortableFile::of(&table, file)?)?.with_content(content))
        };
        writer.finish()?.iter().map(parcel).collect()
    }
}

impl Fold {
    /// A share's events wait on the local disk, as a raw table of their own, until all have come.
    pub fn run(&self, lake: &Lake, inbox: Inbox<'_>, outbox: Outbox<'_>) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let local =
            |share: u32| Lake::new(Arc::new(Local::new(folder.path().join(share.to_string())))).with_roles(ROLES);
        let mut dealt: BTreeMap<u32, Table> = BTreeMap::new();
        for parcel in inbox {
            let parcel = parcel?;
            let mut events = dealt
                .remove(&parcel.label)
                .map_or_else(|| self.deal.raw.without_files().open(&local(parcel.label)), Ok)?;
            if let Some(file) = parcel.note::<Option<PortableFile>>()? {
                events.store().put(&events.path_of(file.name()), &parcel.content)?;
                events.take_in(Patch { files: vec![file], removed: Vec::new() })?;
            }
            dealt.insert(parcel.label, events);
        }
        for (index, events) in dealt {
            let parcels = self.fold(lake, Share { index, count: self.deal.shares }, &events)?;
            parcels.iter().try_for_each(|parcel| outbox(parcel.to_batch()?))?;
        }
        Ok(())
    }

    fn fold(&self, lake: &Lake, share: Share, events: &Table) -> Result<Vec<Parcel>> {
        let Deal { shape, memory_bytes, .. } = &self.deal;
        let raw = self.deal.raw.open(lake)?.with_private_index(events.lake());
        let target = self.target.open(lake)?.with_private_index(events.lake());
        let work = Work { raw: &raw, shape, last_arrival: self.last_arrival, memory_bytes: *memory_bytes };
        let mut draft = target.draft()?.keyed_by(&shape.key_names);
        // In a replay these events are the keys' whole past, and they are nearer than raw.
        let past = if self.applied.arrival == 0 { events } else { &raw };
        let merge = Merge::new(&work, &mut draft, self.applied.clone())?.within(share, past);
        let outcome = merge.run(events, &Progress::new(false, "", 0))?;
        let new_files: Vec<_> = shape.open_files(&draft).into_iter().filter(|file| !target.has(file)).collect();
        Index::of(&draft, &shape.key_of(&draft)?).publish(&new_files)?;
        self.address(share, &target, draft.into_patch()?, outcome)
    }

    /// Every share's masks of one old file must meet. A share's new files travel together, since another
    /// attempt at the share would give them other names.
    fn address(&self, share: Share, target: &Table, patch: Patch, outcome: Outcome) -> Result<Vec<Parcel>> {
        let old: std::collections::HashSet<String> = target.files().iter().map(|file| file.name().to_owned()).collect();
        let label_of = |name: &str| (xxh3_64(name.as_bytes()) % u64::from(share.count)) as u32;
        let (mut masked, new): (Vec<_>, Vec<_>) = patch.files.into_iter().partition(|file| old.contains(file.name()));
        masked.sort_by(|a, b| a.name().cmp(b.name()));
        let seal = xxh3_64(&serde_json::to_vec(&(&masked, &patch.removed))?);
        let mut folded: Vec<_> =
            (0..share.count).map(|_| Folded { seals: vec![(share.index, seal)], ..Folded::default() }).collect();
        masked.into_iter().for_each(|file| folded[label_of(file.name()) as usize].patch.files.push(file));
        patch.removed.into_iter().for_each(|name| folded[label_of(&name) as usize].patch.removed.push(name));
        folded[share.index as usize].patch.files.extend(new);
        folded[share.index as usize].outcomes.push(outcome);
        (0..).zip(&folded).map(|(label, folded)| Parcel::new(label, folded)).collect()
    }
}

impl Settle {
    pub fn run(&self, lake: &Lake, inbox: Inbox<'_>, outbox: Outbox<'_>) -> Result<()> {
        let (mut table, mut all, mut removed) = (self.target.open(lake)?, Folded::default(), Vec::new());
        for parcel in inbox {
            let Folded { patch, outcomes, seals } = parcel?.note()?;
            table.take_in(Patch { files: patch.files, removed: Vec::new() })?;
            removed.extend(patch.removed);
            all.outcomes.extend(outcomes);
            all.seals.extend(seals);
        }
        all.patch = table.settle(&self.key)?;
        all.patch.removed.extend(removed);
        outbox(Parcel::new(0, &all)?.to_batch()?)
    }
}
