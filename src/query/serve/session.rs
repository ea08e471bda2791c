//! One client's SQL session. Only the kinds of statement listed here ever reach the planner.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement as Planned;
use datafusion::sql::sqlparser::ast::{Reset, ResetStatement, Set, Statement};
use datafusion_postgres::pgwire::api::portal::Format;
use datafusion_postgres::pgwire::api::results::{Response, Tag};
use datafusion_postgres::pgwire::error::PgWireResult;
use tokio::sync::Semaphore;

use super::settings::Settings;
use super::{Server, failure, reflection, refusal, rows};
use crate::query::{runtime_for_users, statement};
use crate::{Error, Result};

/// A client may spill this many times its memory to disk.
const SPILL_PER_MEMORY: u64 = 16;
/// A result that is half read holds threads and rows.
pub const OPEN_RESULTS_MAX: usize = 32;

pub struct Session {
    server: Arc<Server>,
    context: SessionContext,
    settings: Settings,
    open_results: Arc<Semaphore>,
}

/// A statement that is ready to run.
pub enum Step {
    Query(Box<LogicalPlan>),
    Set(Box<Set>),
    /// One setting, or all.
    Reset(Option<String>),
    Begin,
    End(&'static str),
    /// Drivers send these to tidy up, and there is nothing to tidy.
    Nothing(&'static str),
}

impl Step {
    pub fn schema(&self) -> Option<SchemaRef> {
        match self {
            Self::Query(plan) => Some(plan.schema().inner().clone()),
            _ => None,
        }
    }
}

impl Session {
    pub fn new(server: Arc<Server>) -> Result<Self> {
        let memory = server.options.memory_bytes;
        let own =
            runtime_for_users(memory).with_max_temp_directory_size((memory as u64).saturating_mul(SPILL_PER_MEMORY));
        let state = SessionStateBuilder::new_from_existing(server.template.clone()).with_runtime_env(own.build_arc()?);
        Ok(Self {
            context: SessionContext::new_with_state(state.build()),
            settings: Settings::default(),
            open_results: Arc::new(Semaphore::new(OPEN_RESULTS_MAX)),
            server,
        })
    }

    /// A client can lower the server's limit, and cannot raise it.
    pub fn timeout(&self) -> Duration {
        self.settings.timeout().unwrap_or(Duration::MAX).min(self.server.options.timeout)
    }

    pub fn parse(&self, text: &str) -> PgWireResult<Vec<Statement>> {
        self.server.dialect.parse(text).map_err(|error| refusal("42601", error))
    }

    pub async fn plan(&self, statement: Statement) -> PgWireResult<Step> {
        let plan = match statement {
            Statement::Query(_)
            | Statement::Explain { .. }
            | Statement::ExplainTable { .. }
            | Statement::ShowTables { .. }
            | Statement::ShowColumns { .. } => self.plan_query(statement).await,
            Statement::ShowVariable { variable } => self.settings.show(&variable),
            Statement::Set(set) => return Ok(Step::Set(Box::new(set))),
            Statement::Discard { .. } => return Ok(Step::Reset(None)),
            Statement::Reset(ResetStatement { reset: Reset::ConfigurationParameter(name) }) => {
                return Ok(Step::Reset(Some(name.to_string())));
            }
            Statement::Reset(_) => return Ok(Step::Reset(None)),
            Statement::StartTransaction { .. } => return Ok(Step::Begin),
            Statement::Commit { .. } => return Ok(Step::End("COMMIT")),
            Statement::Rollback { savepoint: None, .. } => return Ok(Step::End("ROLLBACK")),
            Statement::Rollback { .. } => return Ok(Step::Nothing("ROLLBACK")),
            Statement::Savepoint { .. } => return Ok(Step::Nothing("SAVEPOINT")),
            Statement::ReleaseSavepoint { .. } => return Ok(Step::Nothing("RELEASE")),
            Statement::Deallocate { .. } => return Ok(Step::Nothing("DEALLOCATE")),
            Statement::Declare { .. } | Statement::Prepare { .. } => {
                let error = Error::input("DECLARE and PREPARE are not supported");
                return Err(refusal("0A000", error.hint("use your driver's fetch size and parameters")));
            }
            _ => return Err(refusal("25006", statement::read_only())),
        };
        Ok(Step::Query(Box::new(plan.map_err(failure)?)))
    }

    async fn plan_query(&self, query: Statement) -> Result<LogicalPlan> {
        let (state, nothing) = (self.context.state(), reflection::empty_answer(&query));
        let planned = statement::plan(&state, Planned::Statement(Box::new(query))).await;
        let fails = |_: &LogicalPlan| !planned.as_ref().is_ok_and(|plan| state.optimize(plan).is_ok());
        nothing.filter(fails).map_or(planned, Ok)
    }

    pub async fn run(&self, step: Step, promised: Option<SchemaRef>, format: &Format) -> PgWireResult<Response> {
        let done = |tag| Response::Execution(Tag::new(tag));
        Ok(match step {
            Step::Query(plan) => {
                let permit = self.open_results.clone().try_acquire_owned().map_err(|_| {
                    let error = Error::input(format!("a client can have only {OPEN_RESULTS_MAX} results open at once"));
                    refusal("54000", error.hint("read or close some, or send fewer statements at a time"))
                })?;
                let batches = statement::execute(self.context.state(), &plan).await.map_err(failure)?;
                let schema = promised.unwrap_or_else(|| plan.schema().inner().clone());
                Response::Query(rows::encode(batches, schema, format, permit)?)
            }
            Step::Set(set) => self.settings.set(&set).map(|()| done("SET")).map_err(|error| refusal("22023", error))?,
            Step::Reset(name) => {
                self.settings.reset(name.as_deref());
                done("RESET")
            }
            Step::Begin => Response::TransactionStart(Tag::new("BEGIN")),
            Step::End(tag) => Response::TransactionEnd(Tag::new(tag)),
            Step::Nothing(tag) => done(tag),
        })
    }
}
