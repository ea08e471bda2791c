//! The two ways in which a client sends a statement: as plain text, or prepared and then bound.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::Statement;
use datafusion_postgres::pgwire::api::portal::{Format, Portal, PortalExecutionState as Progress};
use datafusion_postgres::pgwire::api::query::{ExtendedQueryHandler, SimpleQueryHandler};
use datafusion_postgres::pgwire::api::results::{DescribePortalResponse, FieldInfo, Response, Tag};
use datafusion_postgres::pgwire::api::stmt::QueryParser;
use datafusion_postgres::pgwire::api::store::{Entry, PortalStore};
use datafusion_postgres::pgwire::api::{ClientInfo, ClientPortalStore, DEFAULT_NAME, Type};
use datafusion_postgres::pgwire::error::{PgWireError, PgWireResult};
use datafusion_postgres::pgwire::messages::PgWireBackendMessage as Reply;
use datafusion_postgres::pgwire::messages::extendedquery::{Execute, PortalSuspended};
use futures::{Sink, SinkExt, TryStreamExt};

use super::session::{Session, Step};
use super::{failure, parameters, refusal, rows};
use crate::Error;

pub struct Handler(pub Arc<Session>);

/// A statement is planned again each time it runs, so that it sees the latest commit.
pub struct Prepared {
    statement: Statement,
    parameters: Vec<Type>,
    /// The columns that the client was last told of, which the rows must match.
    promised: Mutex<Option<SchemaRef>>,
    /// The plan that a portal was described with, kept for the execution that follows.
    described: Mutex<Option<(Arc<tokio::sync::Mutex<Progress>>, Step)>>,
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Handler {
    async fn plan_bound(&self, portal: &Portal<Arc<Prepared>>) -> PgWireResult<Step> {
        let prepared = &portal.statement.statement;
        self.0.plan(parameters::bind(&prepared.statement, portal, &prepared.parameters)?).await
    }
}

#[async_trait::async_trait]
impl SimpleQueryHandler for Handler {
    async fn do_query<C>(&self, _: &mut C, text: &str) -> PgWireResult<Vec<Response>>
    where
        C: ClientInfo + ClientPortalStore + Sink<Reply> + Unpin + Send + Sync,
    {
        let mut responses = Vec::new();
        for statement in self.0.parse(text)? {
            let run = async { self.0.run(self.0.plan(statement).await?, None, &Format::UnifiedText).await };
            match run.await {
                Ok(response) => responses.push(response),
                Err(error) => {
                    responses.push(Response::Error(Box::new(error.into())));
                    break;
                }
            }
        }
        Ok(if responses.is_empty() { vec![Response::EmptyQuery] } else { responses })
    }
}

#[async_trait::async_trait]
impl QueryParser for Session {
    type Statement = Arc<Prepared>;

    async fn parse_sql<C>(&self, _: &C, text: &str, declared: &[Option<Type>]) -> PgWireResult<Option<Arc<Prepared>>>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let mut statements = self.parse(text)?;
        if statements.len() > 1 {
            return Err(refusal("42601", Error::input("only one statement can be prepared at a time")));
        }
        let Some(statement) = statements.pop() else { return Ok(None) };
        let (outline, mut types) = parameters::outline(&statement, declared)?;
        let step = self.plan(outline).await?;
        if let Step::Query(plan) = &step {
            parameters::infer(plan, &mut types);
        }
        let parameters = types.into_iter().map(|known| known.unwrap_or(Type::TEXT)).collect();
        let promised = Mutex::new(step.schema());
        Ok(Some(Arc::new(Prepared { statement, parameters, promised, described: Mutex::default() })))
    }

    fn get_parameter_types(&self, prepared: &Arc<Prepared>) -> PgWireResult<Vec<Type>> {
        Ok(prepared.parameters.clone())
    }

    fn get_result_schema(&self, prepared: &Arc<Prepared>, format: Option<&Format>) -> PgWireResult<Vec<FieldInfo>> {
        let schema = locked(&prepared.promised).clone();
        schema.map_or(Ok(Vec::new()), |schema| rows::fields(&schema, format.unwrap_or(&Format::UnifiedText)))
    }
}

#[async_trait::async_trait]
impl ExtendedQueryHandler for Handler {
    type Statement = Arc<Prepared>;
    type QueryParser = Session;

    fn query_parser(&self) -> Arc<Session> {
        self.0.clone()
    }

    async fn do_describe_portal<C>(
        &self,
        _: &mut C,
        portal: &Portal<Arc<Prepared>>,
    ) -> PgWireResult<DescribePortalResponse>
    where
        C: ClientInfo + ClientPortalStore + Sink<Reply> + Unpin + Send + Sync,
    {
        let (prepared, step) = (&portal.statement.statement, self.plan_bound(portal).await?);
        *locked(&prepared.promised) = step.schema();
        *locked(&prepared.described) = Some((portal.state(), step));
        self.0.get_result_schema(prepared, Some(&portal.result_column_format)).map(DescribePortalResponse::new)
    }

    async fn do_query<C>(&self, _: &mut C, portal: &Portal<Arc<Prepared>>, _: usize) -> PgWireResult<Response>
    where
        C: ClientInfo + ClientPortalStore + Sink<Reply> + Unpin + Send + Sync,
    {
        let prepared = &portal.statement.statement;
        let described = locked(&prepared.described).take();
        let step = match described {
            Some((owner, step)) if Arc::ptr_eq(&owner, &portal.state) => step,
            _ => self.plan_bound(portal).await?,
        };
        let promised = locked(&prepared.promised).clone();
        self.0.run(step, promised, &portal.result_column_format).await
    }

    /// Sends rows as they come. The library would first gather them all in memory.
    async fn on_execute<C>(&self, client: &mut C, message: Execute) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore + Sink<Reply> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Self::Statement>,
        C::Error: Debug,
        PgWireError: From<<C as Sink<Reply>>::Error>,
    {
        let portal = match client.portal_store().get_portal(message.name.as_deref().unwrap_or(DEFAULT_NAME)) {
            Some(Entry::Value(portal)) if locked(&portal.statement.statement.promised).is_some() => portal,
            _ => return self._on_execute(client, message).await,
        };
        let mut progress = portal.state.lock().await;
        let mut response = match std::mem::replace(&mut *progress, Progress::Finished) {
            Progress::Suspended(response) => response,
            Progress::Finished => return Ok(client.feed(complete(0)).await?),
            Progress::Initial => match ExtendedQueryHandler::do_query(self, client, &portal, 0).await? {
                Response::Query(response) => response,
                _ => return Err(failure(Error::storage("the statement gave no rows"))),
            },
        };
        let mut sent = 0;
        while let Some(row) = response.data_rows().try_next().await? {
            client.feed(Reply::DataRow(row)).await?;
            sent += 1;
            if usize::try_from(message.max_rows) == Ok(sent) {
                *progress = Progress::Suspended(response);
                return Ok(client.feed(Reply::PortalSuspended(PortalSuspended::new())).await?);
            }
        }
        Ok(client.feed(complete(sent)).await?)
    }
}

fn complete(rows: usize) -> Reply {
    Reply::CommandComplete(Tag::new("SELECT").with_rows(rows).into())
}
