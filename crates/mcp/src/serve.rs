//! Serves tools on standard input and output.

use std::io;
use std::sync::Arc;

use basis_tasks_core::ToolSpec;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;

/// A tool to serve.
pub struct Offer {
    pub spec: ToolSpec,
    pub is_read_only: bool,
    /// Takes the arguments, and gives an object or the cause of failure. It may block.
    pub run: Box<dyn Fn(Value) -> Result<Value, String> + Send + Sync>,
}

/// Serves until the client leaves. Calls that still run then are abandoned.
pub fn serve(instructions: &str, offers: Vec<Offer>) -> io::Result<()> {
    let server =
        Server { instructions: instructions.into(), offers: offers.into_iter().map(Arc::new).collect() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        match server.serve((tokio::io::stdin(), tokio::io::stdout())).await {
            Ok(running) => running.waiting().await.map(drop).map_err(io::Error::other),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(io::Error::other(error)),
        }
    });
    runtime.shutdown_background();
    served
}

struct Server {
    instructions: String,
    offers: Vec<Arc<Offer>>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("basis-tasks", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.offers.iter().map(|offer| {
            let ToolSpec { name, description, parameters } = offer.spec.clone();
            Tool::new(name, description, parameters.as_object().cloned().unwrap_or_default())
                .with_annotations(ToolAnnotations::new().read_only(offer.is_read_only))
        });
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(offer) = self.offers.iter().find(|offer| offer.spec.name == request.name).cloned() else {
            return Err(ErrorData::invalid_params(format!("there is no tool `{}`", request.name), None));
        };
        let args = request.arguments.unwrap_or_default().into();
        let result = match tokio::task::spawn_blocking(move || (offer.run)(args)).await {
            Ok(Ok(value)) => CallToolResult::structured(value),
            Ok(Err(cause)) => CallToolResult::error(vec![ContentBlock::text(cause)]),
            Err(panic) => return Err(ErrorData::internal_error(panic.to_string(), None)),
        };
        Ok(result.into())
    }
}
