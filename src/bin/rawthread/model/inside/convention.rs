//! What the processor decides about a thread's birth: which registers carry the clone's arguments,
//! and what the child finds in its own.

use serde::{Deserialize, Serialize};
use syscalls::Sysno;

use crate::event::{Flow, Stepped};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Convention {
    /// In the order of the call.
    pub arguments: Vec<Holding>,
    /// Before the child's first instruction.
    pub registers: Vec<Holding>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub register: String,
    pub holds: String,
}

impl Convention {
    pub fn of(stepped: &Stepped) -> Option<Self> {
        let request = stepped.request.as_ref()?;
        let (carriers, last) = match cfg!(target_arch = "x86_64") {
            true => (["rdi", "rsi", "rdx", "r10", "r8"], ["child_tid", "tls"]),
            false => (["x0", "x1", "x2", "x3", "x4"], ["tls", "child_tid"]),
        };
        let meanings: &[&str] = match request.call {
            Sysno::clone3 => &["&clone_args", "its size"],
            _ => &["flags", "stack", "parent_tid", last[0], last[1]],
        };
        let holding = |register: &str, holds: &str| Holding {
            register: register.into(),
            holds: holds.into(),
        };
        let arguments = carriers.iter().zip(meanings).map(|(it, holds)| holding(it, holds));

        let [next, stack, pointer, result, general @ ..] = &stepped.registers[..] else {
            return None;
        };
        let mut pairs = stepped.tracks.child.instructions.windows(2);
        let function = pairs.find(|pair| pair[0].flow == Flow::Call).map(|pair| pair[1].address);
        let place = match (pointer.1, cfg!(target_arch = "x86_64")) {
            (0, _) => "null",
            (_, true) => "the start of the control block",
            (_, false) => "the end of the control block",
        };
        let mut registers = vec![
            holding(&next.0, "the instruction after the call"),
            holding(&result.0, &result.1.to_string()),
            holding(&stack.0, "the top of the stack"),
            holding(&pointer.0, place),
        ];
        let carrier = general.iter().find(|(_, value)| Some(*value) == function);
        registers.extend(carrier.map(|(name, _)| holding(name, "the function to call")));
        Some(Self { arguments: arguments.collect(), registers })
    }
}
