//! Says of each instruction which function ran it, and who had called that.

use std::collections::HashMap;
use std::iter;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::event::{Flow, Instruction, Place, Track};
use crate::model::BOUNDARY;

/// A line of a call tree. Its callees follow it, one deeper.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Function {
    pub depth: u8,
    pub name: String,
    /// With its callees'.
    pub instructions: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aside: Option<Aside>,
}

/// Why instructions are no part of what each thread costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aside {
    /// The loader looks a function up at its first call.
    LazyBinding,
    /// malloc gets memory from the kernel, which it need not do for the next thread.
    MallocSetUp,
    /// The code that asks for the thread, and the thread's own function.
    Program,
    /// The thread spun, and we let it run to its next system call.
    Spin,
    /// There were too many to follow, so we did the same.
    Cut,
}

/// A function, as reached by one chain of callers.
pub type Node = usize;

const ROOT: Node = 0;
const BODY: &str = "the thread's function";

/// One thread's calls.
pub struct Tree {
    /// Each node's parent, name and reason. A parent comes before its children.
    nodes: Vec<(Node, String, Option<Aside>)>,
    children: HashMap<(Node, String, Option<Aside>), Node>,
    /// The node of each instruction.
    pub ran: Vec<Node>,
}

/// A call that has not returned.
struct Frame<'a> {
    /// The stack pointer that it returns with.
    returns_at: u64,
    /// The function that was called, and those that it has jumped on to, each with its caller.
    hops: Vec<Hop<'a>>,
    caller: Node,
}

struct Hop<'a> {
    symbol: Option<&'a str>,
    entry: &'a Place,
    caller: Node,
}

impl Tree {
    pub fn of(track: &Track, places: &HashMap<u64, Place>) -> Self {
        let nodes = vec![(ROOT, String::new(), None)];
        let mut tree = Self { nodes, children: HashMap::new(), ran: Vec::new() };
        let (all, nowhere) = (&track.instructions[..], Place::default());
        let place = |it: &Instruction| places.get(&it.address).unwrap_or(&nowhere);
        let mut stack = vec![Frame { returns_at: u64::MAX, hops: Vec::new(), caller: ROOT }];
        let mut known = HashMap::new();
        while let (Some(instruction), Some(frame)) = (all.get(tree.ran.len()), stack.last_mut()) {
            let (here, rest) = (place(instruction), &all[tree.ran.len()..]);
            let symbol = symbol(here);
            if let Some(hop) = frame.hops.iter().position(|hop| hop.symbol == symbol) {
                frame.hops.truncate(hop + 1);
            } else {
                let last = tree.ran.last().copied().filter(|_| !frame.hops.is_empty());
                let caller = last.map_or(frame.caller, |last| tree.without_aside(last));
                if let Some((stub, binding)) = stub(rest, place) {
                    let lazy = || (caller, "lazy binding".to_owned(), Some(Aside::LazyBinding));
                    let node = if binding > 0 { tree.child(lazy()) } else { caller };
                    tree.ran.extend(iter::repeat_n(node, stub + binding));
                    continue;
                }
                frame.hops.push(Hop { symbol, entry: here, caller });
            }
            let Some(hop) = frame.hops.last() else { break };
            let key = (hop.caller, hop.entry.offset, instruction.address);
            let (visible, own) = *known.entry(key).or_insert_with(|| tree.descend(hop, here));
            let mut uncounted =
                |name: &str, aside| tree.child((visible, name.to_owned(), Some(aside)));
            let node = match instruction.flow {
                Flow::Spin => uncounted("spinning", Aside::Spin),
                Flow::Cut => uncounted("and more", Aside::Cut),
                _ => own,
            };
            tree.ran.push(node);
            match (instruction.flow, rest.get(1)) {
                (Flow::Call, _) => {
                    let returns_at = instruction.stack_pointer;
                    stack.push(Frame { returns_at, hops: Vec::new(), caller: own });
                }
                // We came in below some frames, and do not know them.
                (Flow::Return, _) if frame.returns_at == u64::MAX => frame.hops.clear(),
                (Flow::Return | Flow::Spin | Flow::Cut, Some(next)) => {
                    while stack.pop_if(|frame| frame.returns_at <= next.stack_pointer).is_some() {}
                }
                _ => {}
            }
        }
        tree
    }

    /// The innermost function that is shown for `place`, and the node that its instruction counts for.
    fn descend(&mut self, hop: &Hop, place: &Place) -> (Node, Node) {
        let unnamed = [format!("{}+{:#x}", hop.entry.module, hop.entry.offset)];
        let names = if hop.symbol.is_some() { &place.functions[..] } else { &unnamed };
        let mut visible = self.without_aside(hop.caller);
        let mut is_program = self.nodes[hop.caller].2 == Some(Aside::Program);
        if self.name(hop.caller) == BODY {
            return (visible, hop.caller);
        }
        for name in names.iter().map(|name| plain(name)) {
            if name.ends_with("subject::nap") {
                return (visible, self.child((visible, BODY.to_owned(), Some(Aside::Program))));
            } else if name.starts_with("rawthread::commands::") || name == BOUNDARY.name() {
                is_program = true;
            } else if !is_plumbing(&name) {
                is_program = false;
                // A symbol may be an alias of the function that is inlined in it, as `mmap` of `__mmap64`.
                if self.name(visible) != name.trim_start_matches('_').trim_end_matches("64")
                    && self.name(visible) != name
                {
                    visible = self.child((visible, name, None));
                }
            }
        }
        let program = (visible, "the program's own code".to_owned(), Some(Aside::Program));
        (visible, if is_program { self.child(program) } else { visible })
    }

    fn child(&mut self, node: (Node, String, Option<Aside>)) -> Node {
        *self.children.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        })
    }

    fn without_aside(&self, node: Node) -> Node {
        if self.nodes[node].2.is_some() { self.nodes[node].0 } else { node }
    }

    /// `node`, its caller, and so on to the root.
    pub fn lineage(&self, node: Node) -> impl Iterator<Item = Node> {
        iter::successors(Some(node), |&node| (node != ROOT).then(|| self.nodes[node].0))
    }

    pub fn name(&self, node: Node) -> &str {
        &self.nodes[node].1
    }

    pub fn is_within(&self, node: Node, ancestor: Node) -> bool {
        self.lineage(node).any(|it| it == ancestor)
    }

    /// Each call of malloc that made a system call, as its node and its instructions.
    pub fn growing_mallocs(&self, track: &Track) -> Vec<(Node, Range<usize>)> {
        let is_malloc = |&node: &Node| {
            ["malloc", "calloc", "realloc", "memalign", "free"]
                .iter()
                .any(|it| self.name(node).ends_with(it))
                && !self.name(node).contains("::")
        };
        let whole_call = |at: usize| {
            let malloc = self.lineage(self.ran[at]).filter(is_malloc).last()?;
            let is_inside = |&&node: &&Node| self.is_within(node, malloc);
            let before = self.ran[..at].iter().rev().take_while(is_inside).count();
            Some((malloc, at - before..at + self.ran[at..].iter().take_while(is_inside).count()))
        };
        let mut found: Vec<_> =
            track.calls.iter().filter_map(|it| whole_call(it.after - 1)).collect();
        found.dedup();
        found
    }

    /// Moves those instructions under a node of their own, beside `malloc`.
    pub fn set_aside(&mut self, malloc: Node, instructions: Range<usize>) {
        let (parent, name, _) = self.nodes[malloc].clone();
        let top = self.child((parent, name, Some(Aside::MallocSetUp)));
        for index in instructions {
            let path: Vec<_> =
                self.lineage(self.ran[index]).take_while(|&it| it != malloc).collect();
            self.ran[index] = path.into_iter().rfold(top, |parent, node| {
                let (_, name, aside) = self.nodes[node].clone();
                self.child((parent, name, aside))
            });
        }
    }

    /// The call tree of some instructions, with callees in the order of their first.
    pub fn functions(&self, instructions: impl Iterator<Item = usize>) -> Vec<Function> {
        let mut counts = vec![0; self.nodes.len()];
        let mut callees = vec![Vec::new(); self.nodes.len()];
        for node in instructions.flat_map(|index| self.lineage(self.ran[index])) {
            if counts[node] == 0 && node != ROOT {
                callees[self.nodes[node].0].push(node);
            }
            counts[node] += 1;
        }
        let mut functions = Vec::new();
        let mut pending: Vec<_> = callees[ROOT].iter().rev().map(|&node| (node, 0_u8)).collect();
        while let Some((node, depth)) = pending.pop() {
            let (_, name, aside) = self.nodes[node].clone();
            functions.push(Function { depth, name, instructions: counts[node], aside });
            pending.extend(callees[node].iter().rev().map(|&it| (it, depth.saturating_add(1))));
        }
        functions
    }

    /// The innermost reason why the instruction `index` is set aside.
    pub fn aside(&self, index: usize) -> Option<Aside> {
        self.lineage(self.ran[index]).find_map(|node| self.nodes[node].2)
    }
}

/// `_init` and `_fini` have no size, so they seem to hold the stubs after them.
fn symbol(place: &Place) -> Option<&str> {
    place.functions.first().map(String::as_str).filter(|&name| name != "_init" && name != "_fini")
}

/// If `code` begins in a stub of the procedure linkage table: how many instructions that takes, and
/// how many the loader then takes to bind it.
///
/// A stub has no name, and jumps far at once. One that is not bound yet first pushes two words, on
/// either processor, and jumps to the loader. That has them off the stack again as it jumps on.
fn stub<'a>(
    code: &[Instruction],
    place: impl Fn(&Instruction) -> &'a Place,
) -> Option<(usize, usize)> {
    const LONGEST: usize = 12;
    const FAR: u64 = 4096;
    let is_stub = |it: &Instruction| it.flow == Flow::Plain && symbol(place(it)).is_none();
    let mut pairs = code.windows(2).take(LONGEST).take_while(|pair| is_stub(&pair[0]));
    let length = pairs.position(|pair| pair[0].address.abs_diff(pair[1].address) > FAR)? + 1;
    let (before, rest) = (code[0].stack_pointer, &code[length..]);
    if rest[0].stack_pointer == before {
        return Some((length, 0));
    }
    let is_lazy = rest[0].stack_pointer == before - 16 && place(&rest[0]).module.starts_with("ld");
    Some((length, rest.iter().position(|it| it.stack_pointer >= before).filter(|_| is_lazy)? + 1))
}

/// `<a::Type<T> as b::Trait>::method<U>` as `a::Type::method`, and `part.0` of a function as itself.
pub(super) fn plain(name: &str) -> String {
    let (mut depth, mut plain) = (0_usize, String::new());
    let is_qualified = name.starts_with('<');
    for (index, character) in name.char_indices().skip(usize::from(is_qualified)) {
        match character {
            '<' => depth += 1,
            ' ' if depth == 0 && name[index..].starts_with(" as ") => depth += 1,
            '>' if !name[..index].ends_with('-') => depth = depth.saturating_sub(1),
            '.' if depth == 0 && !name.contains('+') => break,
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
    }
    let plain = plain.replace("::::", "::");
    plain.trim_start_matches("__GI_").trim_end_matches("::").to_owned()
}

/// Whether it is one of Rust's small helpers, whose instructions count as their caller's.
fn is_plumbing(name: &str) -> bool {
    const CRATES: [&str; 6] =
        ["core::", "alloc::", "bitflags::", "anyhow::", "__rust", "hashbrown::"];
    const STD: [&str; 5] =
        ["panic", "thread::local", "sys::backtrace", "sys::alloc", "sync::poison"];
    let (first, in_std) = (name.split("::").next().unwrap_or(name), name.strip_prefix("std::"));
    let is_of_a_built_in_type = first != name
        && (first.len() < 3
            || first.starts_with(['&', '*', '[', '('])
            || first.ends_with(|it: char| it.is_ascii_digit())
            || ["usize", "isize", "bool", "str"].contains(&first));
    CRATES.iter().any(|it| name.starts_with(it))
        || in_std.is_some_and(|rest| STD.iter().any(|it| rest.starts_with(it)))
        || name.contains('{')
        || is_of_a_built_in_type
}
