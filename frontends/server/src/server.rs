//! Listens, loads the models, and shuts down.

use crate::protocol::messages::ModelIndex;
use crate::service::Service;
use crate::settings::{Auth, Settings};
use crate::transport::connection::{Port, Protocol};
use crate::{grpc, http};
use futures_util::future::join_all;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Runtime};

/// They only read and write, and the engines want the cores.
const MOST_THREADS: usize = 8;
const BACKLOG: u32 = 4096;

/// A server that is listening, and answers once it is run.
pub struct Server {
    service: Arc<Service>,
    http: TcpListener,
    grpc: TcpListener,
    runtime: Runtime,
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Server {
    /// Finds the models and takes the addresses. An error is a message for the user.
    pub fn bind(core: infermux::Core, settings: Settings) -> Result<Self, String> {
        let addresses = [("--http", settings.http), ("--grpc", settings.grpc)];
        let exposed = addresses.iter().find(|(_, address)| !address.ip().to_canonical().is_loopback());
        if let (Auth::Local, Some((flag, address))) = (&settings.auth, exposed) {
            return Err(format!(
                "other machines can reach {flag} {address}: give --token-file FILE, or --no-auth to let anyone in"
            ));
        }
        let service = Service::new(core, settings)?;
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let runtime =
            Builder::new_multi_thread().worker_threads(threads).thread_name("infermux-serve").enable_all().build();
        let runtime = runtime.map_err(|why| format!("cannot start the server's threads: {why}"))?;
        let [http, grpc] = addresses.map(|(flag, address)| {
            let _context = runtime.enter();
            listen(address).map_err(|why| format!("cannot listen on {flag} {address}: {why}"))
        });
        Ok(Self { service, http: http?, grpc: grpc?, runtime })
    }

    /// Those of HTTP and of gRPC.
    pub fn addresses(&self) -> [SocketAddr; 2] {
        [&self.http, &self.grpc].map(|listener| listener.local_addr().expect("it is bound"))
    }

    /// Calling this, from any thread, makes [`run`](Self::run) finish the requests that have begun, and return.
    pub fn stopper(&self) -> impl Fn() + Send + Sync + use<> {
        let stopping = self.service.stopping.clone();
        move || _ = stopping.send_replace(true)
    }

    /// Serves until it is stopped. It calls `on_loaded` when the first loads are over, and fails if none succeeded.
    pub fn run(self, on_loaded: impl FnOnce(&[ModelIndex])) -> Result<(), String> {
        let Self { service, http, grpc, runtime } = self;
        let port =
            |protocol, handler| Port::new(protocol, handler, service.budget.clone(), service.stopping.subscribe());
        let http = runtime.spawn(port(Protocol::Http, http::handler(service.clone())).serve(http));
        let grpc = runtime.spawn(port(Protocol::Grpc, grpc::handler(service.clone())).serve(grpc));
        let outcome = runtime.block_on(async {
            let mut stopping = service.stopping.subscribe();
            let outcome = tokio::select! {
                loaded = load_all(&service) => loaded.map(|index| on_loaded(&index)),
                _ = stopping.wait_for(|stopping| *stopping) => Ok(()),
            };
            service.stopping.send_modify(|stopping| *stopping |= outcome.is_err());
            let _ = tokio::join!(http, grpc);
            outcome
        });
        for served in service.repository.entries().iter().flat_map(|entry| entry.versions()) {
            served.model.shutdown(std::time::Duration::ZERO);
        }
        // A model may still be compiling, and nobody is left to want it.
        runtime.shutdown_background();
        outcome
    }
}

async fn load_all(service: &Service) -> Result<Vec<ModelIndex>, String> {
    let (repository, entries) = (&service.repository, service.repository.entries());
    if service.settings.load_on_demand {
        tokio::spawn(repository.clone().watch_memory());
    } else if join_all(entries.iter().map(|entry| repository.versions(entry))).await.iter().all(Result::is_err) {
        return Err("no model could be loaded".into());
    }
    Ok(entries.iter().flat_map(|entry| entry.index()).collect())
}
