use std::{
    io::{self, IsTerminal},
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
};

use anyhow::Context as _;
use basis_tasks_runtime::cli;
use basis_tasks_web::{HostName, Server, TokenFile};
use qrcode::{EcLevel, QrCode, render::unicode::Dense1x2};

use crate::{
    context::Context,
    exit::{Exit, Refused},
    render::output,
};

const EXAMPLES: &str = "\
Whoever has the token can run commands as you. Stopping the server affects no task.

Examples:
  basis-tasks serve
  basis-tasks serve --listen 127.0.0.1:8080 --allow-host tasks.example.com
  basis-tasks serve --url --new-token";

/// Watch, approve and review from a browser; it prints the page's URL
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7878", value_parser = address)]
    listen: SocketAddr,
    /// Also answer to this name, for a proxy or tunnel; repeatable
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<HostName>,
    /// Replace the token, which signs every browser out
    #[arg(long)]
    new_token: bool,
    /// Only print the URL, for a server that runs already; repeat its --listen
    #[arg(long)]
    url: bool,
    /// Leave the token out of the URL, for output that goes to a log
    #[arg(long, conflicts_with = "url")]
    hide_token: bool,
}

impl Args {
    pub fn run(mut self, context: &Context) -> anyhow::Result<Exit> {
        cli::require_person(&context.tasks, "serve the page or read its token")?;
        let public_url = cli::public_url(&context.tasks)?;
        self.allow_host.extend(public_url.as_deref().and_then(HostName::of_url));
        // First, so that a start that fails leaves the token as it was.
        let server = (!self.url).then(|| bind(self.listen)).transpose()?;
        let address = server.as_ref().map_or(Ok(self.listen), Server::address)?;

        let file = TokenFile::of(context.tasks.data_dir());
        let token = if self.new_token { file.replace() } else { file.read_or_create() };
        let token = token.with_context(|| format!("cannot use the token in {}", file.path().display()))?;
        let query = if self.hide_token { String::new() } else { format!("?token={}", token.expose()) };
        let url = format!("http://{}/{query}", reachable(address));
        if server.is_some() {
            warn_unless_loopback(address);
        }
        if context.json {
            output::line(serde_json::json!({ "url": url }))?;
        } else {
            output::line(&url)?;
        }
        if io::stdout().is_terminal() && io::stderr().is_terminal() {
            show_qr_code(&public_url.map_or(url, |public| format!("{public}/{query}")));
        }
        match server {
            Some(server) => match server.run(context.tasks.clone(), &context.program, self.allow_host)? {},
            None => Ok(Exit::Done),
        }
    }
}

/// A port alone is one of loopback.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.parse::<u16>().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback
        .or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6))
        .ok_or("give an address and a port, such as 127.0.0.1:7878")
}

pub fn warn_unless_loopback(address: SocketAddr) {
    if !address.ip().to_canonical().is_loopback() {
        output::warning(format!(
            "{address} is not a loopback address, and the traffic is not encrypted: whoever can watch that \
             network can take the token, and run commands as you. Prefer `ssh -L` or a private network"
        ));
    }
}

fn bind(address: SocketAddr) -> Result<Server, Refused> {
    Server::bind(address).map_err(|cause| {
        let if_ours = match cause.kind() {
            io::ErrorKind::AddrInUse => "; if `serve` runs there already, add --url for its URL",
            _ => "",
        };
        Refused(format!("cannot listen on {address}: {cause}; choose another address with --listen{if_ours}"))
    })
}

/// A browser cannot open "every address".
fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

/// Black on white whatever the terminal's colours, since not every camera reads the reverse.
fn show_qr_code(url: &str) {
    let Ok(code) = QrCode::with_error_correction_level(url, EcLevel::L) else { return };
    for row in code.render::<Dense1x2>().build().lines() {
        output::to_stderr(&format!("\x1b[30;107m{row}\x1b[0m\n"));
    }
}
