//! `explain --inside`, held against slabinfo and against a plain count.

pub mod host_tools;

use std::fs;
use std::os::unix::process::CommandExt;

use rawthread::raw::page_size;
use serde_json::Value;

use crate::report::{assert_fits, assert_has, rawthread};
use crate::support::{Case, cases, command_line, inapplicable, require_root, run, skip};

pub const CASES: &[Case] = cases![
    follows_a_pthread,
    follows_every_other_kind,
    follows_a_thread_with_attributes,
    the_kernel_made_what_slabinfo_lists,
    needs_no_privilege,
];

const IS_MUSL: bool = cfg!(target_env = "musl");

pub fn inside(arguments: &[&str]) -> Value {
    let arguments = [&["explain", "--inside", "--json"], arguments].concat();
    serde_json::from_str(&rawthread(&arguments).success().stdout).unwrap()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn words<'a>(items: &'a Value, field: &str) -> Vec<&'a str> {
    list(items).iter().filter_map(|item| item[field].as_str()).collect()
}

fn step<'a>(thread: &'a Value, name: &str) -> &'a Value {
    let found = list(&thread["steps"]).iter().find(|step| step["name"] == name);
    &found.unwrap_or_else(|| panic!("no step {name} in {thread:#}"))["inside"]
}

fn sum(thread: &Value, count: &str) -> u64 {
    list(&thread["steps"]).iter().map(|step| step["inside"][count].as_u64().unwrap()).sum()
}

/// The items of one list, over all steps.
fn all<'a>(thread: &'a Value, items: &'a str) -> impl Iterator<Item = &'a Value> {
    list(&thread["steps"]).iter().flat_map(move |step| list(&step["inside"][items]))
}

fn instructions_of(thread: &Value, function: &str) -> u64 {
    let calls = all(thread, "functions").filter(|it| it["name"] == function);
    calls.map(|it| it["instructions"].as_u64().unwrap()).sum()
}

fn follows_a_pthread() {
    let report = inside(&["pthread"]);
    let [first, warm] = list(&report["threads"]) else { panic!("{report:#}") };
    for (name, function) in [("clone", "pthread_create"), ("join", "pthread_join")] {
        assert!(words(&step(first, name)["functions"], "name").contains(&function), "{first:#}");
    }
    let built = words(&step(first, "build control block")["fields"], "name");
    let expected = if IS_MUSL { ["self", "map_base"] } else { ["start_routine", "stackblock"] };
    assert!(expected.iter().all(|field| built.contains(field)), "{built:?}");
    let [tid] = list(&step(first, "clone")["fields"]) else { panic!("{first:#}") };
    assert!(tid["name"] == "tid" && tid["by_kernel"] == true, "{tid}");

    // A third thread, in another process, is counted with no knowledge of functions. It binds
    // nothing, so it shows whether the second one's lazy binding was told apart.
    let second = sum(warm, "instructions") + sum(warm, "program");
    let second = second - instructions_of(warm, "the thread's function");
    let third = warm["instructions"].as_u64().unwrap();
    assert!(second.abs_diff(third) < third / 10, "{second} and {third}");

    let has_symbols = instructions_of(first, "allocate_stack") > 0;
    let is_dynamic_glibc = !IS_MUSL && !cfg!(target_feature = "crt-static");
    assert_eq!(report["notes"].to_string().contains("libc6-dbg"), is_dynamic_glibc && !has_symbols);

    let shared = &first["inside"]["idle"]["sharing"];
    assert_eq!(words(shared, "flag").len(), 5);
    for flag in list(shared) {
        assert!(flag["with_creator"] == true && flag["with_parent_process"] == false, "{flag}");
    }
}

fn follows_every_other_kind() {
    let functions =
        [("std", "pthread_create"), ("rawthread", "rawthread::"), ("bare", "rawthread::raw::")];
    for (kind, function) in functions {
        let report = inside(&[kind]);
        for thread in list(&report["threads"]) {
            let cloning = words(&step(thread, "clone")["functions"], "name");
            assert!(cloning.iter().any(|name| name.starts_with(function)), "{kind}: {cloning:?}");
            assert!(instructions_of(thread, "the thread's function") > 0, "{kind}");
            assert_eq!(all(thread, "fields").any(|it| it["name"] == "tid"), kind != "bare");
            // Only the first thread has to get an arena.
            let has_arena = words(&thread["steps"], "name").contains(&"create malloc arena");
            assert!(IS_MUSL || has_arena == (sum(thread, "malloc_set_up") > 0), "{thread:#}");
        }
    }
}

fn follows_a_thread_with_attributes() {
    let cpu = nix::sched::sched_getcpu().unwrap().to_string();
    let pinned = (!IS_MUSL).then_some((["--affinity", &cpu], "set affinity"));
    let others = [(["--detached", "-v"], "exit"), (["--own-stack", "-v"], "clone")];
    for (arguments, name) in others.into_iter().chain(pinned) {
        let report = inside(&[&["pthread"], &arguments[..]].concat());
        for thread in list(&report["threads"]) {
            assert!(step(thread, name)["instructions"].as_u64() > Some(0), "{thread:#}");
        }
        assert!(report["threads"][0]["inside"]["idle"].is_object(), "{}", report["notes"]);
    }
}

fn the_kernel_made_what_slabinfo_lists() {
    require_root();
    if !fs::read_to_string("/proc/filesystems").unwrap().contains("tracefs") {
        inapplicable("this kernel has no tracepoints");
    }
    let report = inside(&["pthread"]);
    let first = &report["threads"][0];
    if !first["inside"]["kernel_from"].is_null() {
        skip(&format!("needs the kernel's events: {}", report["notes"]));
    }
    let made = |name: &str, what: &str| {
        let mut work = list(&step(first, name)["kernel"]).iter();
        work.find(|it| it["what"].as_str().unwrap().starts_with(what))
            .unwrap_or_else(|| panic!("no {what} in {name}: {first:#}"))
    };
    // A cache that was merged with another is listed under that one's name, but keeps its own folder.
    let slabinfo = fs::read_to_string("/proc/slabinfo").unwrap();
    let size_of = |cache: &str| -> u64 {
        let line = slabinfo.lines().find(|line| line.split(' ').next() == Some(cache));
        let size = line.map(|line| line.split_whitespace().nth(3).unwrap().to_owned());
        let size =
            size.or_else(|| fs::read_to_string(format!("/sys/kernel/slab/{cache}/slab_size")).ok());
        size.unwrap().trim().parse().unwrap()
    };
    for (name, cache) in [("clone", "task_struct"), ("clone", "pid")] {
        let work = made(name, cache);
        assert!(work["count"] == 1 && work["bytes"] == size_of(cache), "{work}");
    }
    assert!(made("clone", "task_struct")["functions"].to_string().contains("copy_process"));
    made("build control block", "page fault in the");
    made("clone", "kernel stack");
    made("clone", "queued on CPU");
    // An older kernel may close a thread's events before it tells of the exit.
    let release = report["machine"]["kernel"].as_str().unwrap().split(['.', '-']).take(2);
    if release.map(|it| it.parse::<u32>().unwrap()).ge([6, 16]) {
        made("exit", "exit");
    }
    // Events that the child inherited would each be one more.
    let objects = list(&step(&report["threads"][1], "clone")["kernel"]).iter();
    assert!(objects.filter_map(|it| it["count"].as_u64()).sum::<u64>() < 10, "{report:#}");

    let idle = &first["inside"]["idle"];
    let cost = |what: &str| {
        list(&idle["memory"]).iter().find(|it| it["what"] == what).unwrap()["bytes"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(cost("task_struct"), size_of("task_struct"));
    assert_eq!(cost("kernel stack"), page_size().max(16 << 10) as u64);
    // A guard region takes no mapping of its own, and lets a stack's merge with the next. Without
    // `MAP_STACK`, as on musl, it may merge with any memory.
    if ["mprotect(stack", "MAP_STACK"].iter().all(|call| first.to_string().contains(call)) {
        let mappings = all(first, "kernel").filter(|it| it["what"] == "vm_area_struct");
        let bytes = mappings.map(|it| it["bytes"].as_u64().unwrap()).sum();
        assert_eq!([bytes, cost("vm_area_struct")], [2 * size_of("vm_area_struct"); 2]);
    }
    assert!(cost("pages touched") >= page_size() as u64 && idle["wait_ns"].is_u64(), "{idle}");
}

fn needs_no_privilege() {
    const NO_CAPABILITIES_FOR_ROOT: usize = 1;
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = command_line();
    // SAFETY: it is one system call. It fails for a user, who has no capabilities to lose.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(
                libc::PR_SET_SECUREBITS,
                NO_CAPABILITIES_FOR_ROOT,
                0_usize,
                0_usize,
                0_usize,
            );
            Ok(())
        })
    };
    run(command.args(["explain", "pthread", "--inside", "--json", "-o"]).arg(file.path()))
        .success();
    let report: Value = serde_json::from_reader(&file).unwrap();
    let Some(name) = report["threads"][0]["inside"]["kernel_from"].as_str() else {
        assert!(!report["notes"].to_string().contains("kernel"), "{report}");
        inapplicable("this machine shows the kernel's events to everyone");
    };
    let show =
        |format| run(command_line().arg("show").arg(file.path()).args(format)).success().stdout;
    let (text, page) = (show(None), show(Some("--html")));
    assert_fits(&text);
    assert_has(&text, &["pthread_create", "recorded task_struct", "That takes root"]);
    assert_has(&text, &[&format!("the rest from the recording `{name}`")]);
    assert_has(&page, &[&format!("kernel, from the recording {name}"), "<b>task_struct"]);
    assert!(!text.contains("since it was queued"), "{text}");
}
