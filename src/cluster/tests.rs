//! A transport that carries out orders in this process, so that the property test can try shares quickly.

use std::sync::{Arc, Mutex};

use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::SessionConfig;

use super::order::{Driver, Lakes, Order, Parcel, Transport};
use crate::{Project, Result};

pub fn in_process(project: Project, seed: u64) -> Project {
    let transport = Arc::new(InProcess(Mutex::new(fastrand::Rng::with_seed(seed))));
    let driver = Driver::new(project.config(), transport).unwrap();
    project.with_cluster(Some(Arc::new(driver)))
}

struct InProcess(Mutex<fastrand::Rng>);

fn attempt(order: &Order, inbox: &[Parcel]) -> Result<Vec<Parcel>> {
    let order: Order = serde_json::from_slice(&serde_json::to_vec(order)?)?;
    let sent = Mutex::new(Vec::new());
    let outbox = |batch| {
        sent.lock().unwrap().extend(Parcel::all_in(&batch));
        Ok(())
    };
    order.carry_out(&Lakes::default(), &mut inbox.iter().cloned().map(Ok), &outbox)?;
    Ok(sent.into_inner().unwrap())
}

impl Transport for InProcess {
    /// Some tasks run twice, and each reader of their parcels gets either attempt's, in any order.
    fn run(&self, stages: Vec<Order>, parcels: Vec<Parcel>) -> Result<Vec<Parcel>> {
        let mut random = self.0.lock().unwrap().fork();
        let mut inboxes: Vec<Vec<Parcel>> = parcels.into_iter().map(|parcel| vec![parcel]).collect();
        for order in &stages {
            let mut next = vec![Vec::new(); inboxes.len()];
            for inbox in &mut inboxes {
                let tries = (0..1 + usize::from(random.u8(..6) == 0)).map(|_| {
                    random.shuffle(inbox);
                    attempt(order, inbox)
                });
                let attempts = tries.collect::<Result<Vec<_>>>()?;
                for (label, inbox) in (0..).zip(&mut next) {
                    inbox.extend(
                        attempts[random.usize(..attempts.len())].iter().filter(|parcel| parcel.label == label).cloned(),
                    );
                }
            }
            inboxes = next;
        }
        Ok(inboxes.concat())
    }

    fn query(&self, _: Arc<dyn ExecutionPlan>, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        unreachable!("no query can be sent")
    }

    fn settings(&self, local: SessionConfig) -> SessionConfig {
        local
    }

    fn can_send(&self, _: &Arc<dyn ExecutionPlan>) -> bool {
        false
    }

    fn step(&self, order: Order, _: Vec<Vec<Parcel>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(EmptyExec::new(order.schema())))
    }
}
