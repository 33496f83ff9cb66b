//! Temporal's part: it hands a task to one worker at a time. Only ids and numbers pass through it.

mod workflow;

use std::time::Duration;

use basis_tasks_core::TaskId;
use serde::{Deserialize, Serialize};
use temporalio_client::{
    Client, ClientOptions, ClientTlsOptions, Connection, ConnectionOptions, TlsOptions, WorkflowStartOptions,
    tonic::Request,
};
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;
use tokio::sync::OnceCell;
pub(crate) use workflow::{Activities, FIRST_HEARTBEAT_TIMEOUT, MISSED_HEARTBEATS, Order, TaskWorkflow};

use crate::{Settings, error::with_causes};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a worker that dies with a workflow task delays that workflow.
const WORKFLOW_TASK_TIMEOUT: Duration = Duration::from_secs(5);

/// The queue of Temporal's on which a task's activity waits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// Where the workflow itself runs: any worker of the task's queue will do.
    workflows: String,
    activities: String,
    takes_a_slot: bool,
}

impl Route {
    pub fn new(queue: &str, home: Option<&str>, takes_a_slot: bool) -> Self {
        let activities = match home {
            Some(host) => Self::for_host(host),
            None if takes_a_slot => Self::for_slots(queue),
            None => Self::for_the_rest(queue),
        };
        Self { workflows: Self::for_slots(queue), activities, takes_a_slot }
    }

    pub fn for_slots(queue: &str) -> String {
        format!("basis-tasks/{queue}")
    }

    /// Children, and tasks that only wind down.
    pub fn for_the_rest(queue: &str) -> String {
        format!("basis-tasks/{queue}/aside")
    }

    pub fn for_host(host: &str) -> String {
        format!("basis-tasks@{host}")
    }

    pub fn takes_a_slot(&self) -> bool {
        self.takes_a_slot
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wake {
    pub round: i64,
    pub route: Route,
    /// Part of the input, since a workflow must do the same on every worker.
    #[serde(default)]
    pub heartbeat_timeout: Option<Duration>,
}

/// A client that connects at first use. Its errors are whole sentences.
pub(crate) struct Temporal {
    settings: Settings,
    client: OnceCell<Client>,
}

impl Temporal {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), client: OnceCell::new() }
    }

    /// Starts the task's workflow if it is not running, and tells it of the wake.
    pub async fn signal(
        &self,
        id: &TaskId,
        incarnation: i64,
        round: i64,
        route: Route,
    ) -> Result<(), String> {
        let heartbeat_timeout = Some(Duration::from(self.settings.heartbeat) * MISSED_HEARTBEATS);
        let wake = Wake { round, route, heartbeat_timeout };
        let client = self.client.get_or_try_init(|| self.connect("basis-tasks")).await?;
        let workflow = format!("basis-tasks/{id}/{incarnation}");
        let options = WorkflowStartOptions::new(wake.route.workflows.clone(), workflow)
            .task_timeout(WORKFLOW_TASK_TIMEOUT)
            .build();
        let order = Order { task: id.to_string(), incarnation, wake: wake.clone() };
        let sent =
            client.signal_with_start_workflow(TaskWorkflow::run, order, TaskWorkflow::wake, wake, options);
        self.in_time(sent).await.map(drop)
    }

    /// A client whose namespace is known to exist.
    pub async fn connect_worker(&self, host: &str) -> Result<Client, String> {
        let client = self.connect(host).await?;
        let request =
            DescribeNamespaceRequest { namespace: self.settings.namespace.clone(), ..Default::default() };
        let mut service = client.connection().workflow_service();
        self.in_time(service.describe_namespace(Request::new(request))).await?;
        Ok(client)
    }

    async fn connect(&self, identity: &str) -> Result<Client, String> {
        let Settings { temporal, namespace, api_key, identity: certificate, .. } = &self.settings;
        let trusted = (temporal.scheme() == "https").then(|| self.settings.trusted());
        let tls = trusted.transpose().map_err(|error| error.to_string())?.map(|trusted| {
            let _ = basis_tasks_http::crypto_provider().install_default();
            let own = certificate.clone().map(|(certificate, key)| {
                ClientTlsOptions::builder().client_cert(certificate).client_private_key(key).build()
            });
            TlsOptions::builder()
                .maybe_server_root_ca_cert(Some(trusted))
                .maybe_client_tls_options(own)
                .build()
        });
        let options = ConnectionOptions::new(temporal.clone())
            .identity(identity.to_owned())
            .maybe_tls_options(tls)
            .maybe_api_key(api_key.clone())
            .dns_load_balancing(None)
            .build();
        let connection = self.in_time(Connection::connect(options)).await?;
        Client::new(connection, ClientOptions::new(namespace).build())
            .map_err(|error| self.failure(&error.to_string()))
    }

    async fn in_time<T, E: std::error::Error>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, String> {
        match tokio::time::timeout(CALL_TIMEOUT, call).await {
            Ok(outcome) => outcome.map_err(|error| self.failure(&with_causes(&error))),
            Err(_) => Err(self.failure("it does not answer")),
        }
    }

    fn failure(&self, cause: &str) -> String {
        let url = &self.settings.temporal;
        let (host, port) =
            (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        format!("the fleet's Temporal at {host}:{port} cannot be used: {cause}")
    }
}
