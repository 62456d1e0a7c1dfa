//! Other ways to the API server, which pass its TLS through untouched.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::api::{Task, runtime};
use crate::cluster::Cluster;

/// Closed when dropped.
pub struct Tunnel {
    pub address: std::net::SocketAddr,
    _listener: Task,
}

impl Tunnel {
    /// Makes `address` another address of the API server.
    pub fn at(address: &str, cluster: &Cluster) -> Self {
        Self::open(address, cluster, false)
    }

    /// An HTTP proxy that leads to the API server, whatever it is asked for.
    pub fn http_proxy(cluster: &Cluster) -> Self {
        Self::open("127.0.0.1:0", cluster, true)
    }

    fn open(address: &str, cluster: &Cluster, is_proxy: bool) -> Self {
        let listener = runtime().block_on(TcpListener::bind(address)).expect("bind the tunnel");
        let (address, server) = (listener.local_addr().expect("its address"), cluster.url().replace("https://", ""));
        let serve = async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(BufReader::new(client), server.clone(), is_proxy));
            }
        };
        Self { address, _listener: Task::spawn(serve) }
    }
}

async fn relay(mut client: BufReader<TcpStream>, server: String, is_proxy: bool) -> std::io::Result<()> {
    if is_proxy {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)
}
