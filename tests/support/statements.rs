//! A proxy that counts the statements which a PostgreSQL server completes. It cannot see through TLS.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const COMMAND_COMPLETE: u8 = b'C';

pub struct Statements {
    /// It leads through the proxy.
    pub url: String,
    count: Arc<AtomicU64>,
}

impl Statements {
    /// `url` is as `tests/services` gives it.
    pub fn of(url: &str) -> io::Result<Self> {
        let url = url.split('?').next().unwrap_or_default();
        let server = url.split(['@', '/']).find(|part| part.starts_with("127.0.0.1:"));
        let server = server.ok_or_else(|| io::Error::other("PostgreSQL is not on 127.0.0.1"))?.to_owned();
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = url.replace(&server, &listener.local_addr()?.to_string()) + "?sslmode=disable";
        let count = Arc::<AtomicU64>::default();
        let shared = count.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = join(client, &server, &shared)));
        Ok(Self { url, count })
    }

    /// Since the last call.
    pub fn take(&self) -> u64 {
        self.count.swap(0, SeqCst)
    }
}

fn join(client: TcpStream, server: &str, count: &Arc<AtomicU64>) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut requests, mut to_server, count) = (client.try_clone()?, server.try_clone()?, count.clone());
    std::thread::spawn(move || {
        _ = io::copy(&mut requests, &mut to_server);
        _ = to_server.shutdown(Shutdown::Both);
    });
    std::thread::spawn(move || carry_replies(server, client, &count));
    Ok(())
}

/// Each message is its kind, and then its length, which counts itself.
fn carry_replies(server: TcpStream, mut client: TcpStream, count: &AtomicU64) -> io::Result<()> {
    let mut server = BufReader::new(server);
    loop {
        let mut head = [0; 5];
        server.read_exact(&mut head)?;
        let [kind, length @ ..] = head;
        let mut message = head.to_vec();
        (&mut server).take(u64::from(u32::from_be_bytes(length)).saturating_sub(4)).read_to_end(&mut message)?;
        count.fetch_add(u64::from(kind == COMMAND_COMPLETE), SeqCst);
        client.write_all(&message)?;
    }
}
