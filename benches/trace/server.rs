//! Puts a server under load. It does nothing but system calls, which is the worst case for a tracer.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::programs::{CLIENTS, Message, Program};
use crate::tracers::Tracer;

const LENGTH: Duration = Duration::from_secs(2);
const MOMENT: Duration = Duration::from_millis(1);

/// Requests a second, of a server that `tracer` has started.
pub fn launched(tracer: Tracer) -> io::Result<f64> {
    let folder = tempfile::tempdir()?;
    let (mut server, clients) = start(tracer, folder.path())?;
    let rate = load(clients)?;
    assert!(server.wait()?.success());
    Ok(rate)
}

/// The same from the moment that `tracer` attaches.
pub fn attached(tracer: Tracer) -> io::Result<f64> {
    let folder = tempfile::tempdir()?;
    let (mut server, clients) = start(Tracer::None, folder.path())?;
    let mut attached = None;
    if let Some(mut command) = tracer.command(&folder.path().join("report")) {
        command.args(["-p", &server.id().to_string()]).stderr(Stdio::null());
        let tracer = attached.insert(command.spawn()?);
        let status = format!("/proc/{}/status", server.id());
        while fs::read_to_string(&status)?.contains("TracerPid:\t0") {
            assert!(tracer.try_wait()?.is_none(), "{command:?} could not attach");
            thread::sleep(MOMENT);
        }
    }
    let rate = load(clients)?;
    for process in attached.iter_mut().chain([&mut server]) {
        assert!(process.wait()?.success());
    }
    Ok(rate)
}

fn start(tracer: Tracer, folder: &Path) -> io::Result<(Child, Vec<UnixStream>)> {
    let socket = folder.join("socket");
    let mut server =
        tracer.launch(&Program::Server(socket.clone()), &folder.join("report"))?.spawn()?;
    let mut clients = Vec::new();
    while clients.len() < CLIENTS {
        assert!(server.try_wait()?.is_none(), "the server has ended");
        clients.extend(UnixStream::connect(&socket).inspect_err(|_| thread::sleep(MOMENT)));
    }
    // Once each has had an answer, the server has made its threads.
    ask_each(&mut clients)?;
    Ok((server, clients))
}

fn load(mut clients: Vec<UnixStream>) -> io::Result<f64> {
    let (start, mut requests) = (Instant::now(), 0);
    while start.elapsed() < LENGTH {
        ask_each(&mut clients)?;
        requests += clients.len();
    }
    Ok(requests as f64 / start.elapsed().as_secs_f64())
}

fn ask_each(clients: &mut [UnixStream]) -> io::Result<()> {
    let mut message: Message = [0; 64];
    clients.iter_mut().try_for_each(|client| client.write_all(&message))?;
    clients.iter_mut().try_for_each(|client| client.read_exact(&mut message))
}
