//! The programs that are traced. Each is this executable again, with other arguments.

use std::ffi::c_void;
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Barrier};
use std::{iter, mem, ptr, thread};

use nix::unistd::getppid;

/// How many clients the server has, and threads.
pub const CLIENTS: usize = 4;

/// A request, and its answer.
pub type Message = [u8; 64];

pub enum Program {
    /// Makes so many empty pthreads, so many at a time.
    Threads(usize, usize),
    /// Makes so many of the shortest system call.
    Calls(usize),
    /// Makes so many threads that sleep, prints a line, and ends with its input.
    Asleep(usize),
    /// Answers requests on this socket, until its clients hang up.
    Server(PathBuf),
}

impl Program {
    pub fn arguments(&self) -> Vec<String> {
        match self {
            Self::Threads(all, at_once) => {
                vec!["--threads".into(), all.to_string(), at_once.to_string()]
            }
            Self::Calls(calls) => vec!["--calls".into(), calls.to_string()],
            Self::Asleep(threads) => vec!["--asleep".into(), threads.to_string()],
            Self::Server(socket) => vec!["--server".into(), socket.display().to_string()],
        }
    }

    pub fn parse(arguments: &[String]) -> Option<Self> {
        Some(match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
            ["--threads", all, at_once] => Self::Threads(all.parse().ok()?, at_once.parse().ok()?),
            ["--calls", calls] => Self::Calls(calls.parse().ok()?),
            ["--asleep", threads] => Self::Asleep(threads.parse().ok()?),
            ["--server", socket] => Self::Server(socket.into()),
            _ => return None,
        })
    }

    /// How many threads it makes.
    pub fn threads(&self) -> usize {
        match self {
            Self::Threads(all, _) | Self::Asleep(all) => *all,
            Self::Calls(_) => 0,
            Self::Server(_) => CLIENTS,
        }
    }

    pub fn run(self) -> io::Result<()> {
        match self {
            Self::Threads(all, at_once) => (0..all / at_once).for_each(|_| make_threads(at_once)),
            Self::Calls(calls) => (0..calls).for_each(|_| _ = getppid()),
            Self::Asleep(threads) => {
                allow_tracers();
                let all_started = Arc::new(Barrier::new(threads + 1));
                for started in iter::repeat_n(Arc::clone(&all_started), threads) {
                    thread::Builder::new().stack_size(256 << 10).spawn(move || {
                        started.wait();
                        loop {
                            thread::park();
                        }
                    })?;
                }
                all_started.wait();
                println!("ready");
                io::stdin().read_to_end(&mut Vec::new())?;
            }
            Self::Server(socket) => {
                allow_tracers();
                let listener = UnixListener::bind(socket)?;
                let clients: Vec<_> =
                    listener.incoming().take(CLIENTS).collect::<Result<_, _>>()?;
                thread::scope(|scope| {
                    for client in clients {
                        scope.spawn(|| serve(client));
                    }
                });
            }
        }
        Ok(())
    }
}

/// For kernel.yama.ptrace_scope = 1.
fn allow_tracers() {
    // SAFETY: the call takes only numbers.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
}

fn serve(mut client: UnixStream) {
    let mut message: Message = [0; 64];
    while client.read_exact(&mut message).and_then(|()| client.write_all(&message)).is_ok() {}
}

/// All are alive at once: each waits for a lock that is held until the last is made.
fn make_threads(count: usize) {
    static GATE: std::sync::RwLock<()> = std::sync::RwLock::new(());
    extern "C" fn pass(_: *mut c_void) -> *mut c_void {
        drop(GATE.read());
        ptr::null_mut()
    }
    let closed = (count > 1).then(|| GATE.write());
    let mut threads = vec![0; count];
    // SAFETY: the attributes are initialised before use, and each thread is joined once.
    unsafe {
        let mut attributes = mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, 2 << 20);
        for thread in &mut threads {
            assert_eq!(libc::pthread_create(thread, &attributes, pass, ptr::null_mut()), 0);
        }
        drop(closed);
        for thread in threads {
            assert_eq!(libc::pthread_join(thread, ptr::null_mut()), 0);
        }
    }
}
