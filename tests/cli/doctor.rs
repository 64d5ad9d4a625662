use std::fs;
use std::os::unix::process::CommandExt;

use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rawthread::raw::{guard_regions_work, page_size};
use serde_json::{Value, json};

use crate::report::{assert_fits, assert_has, case_of, rawthread, trace};
use crate::support::{
    Case, cases, command_line, fixture, inapplicable, program, require_root, run, seccomp,
};

pub const CASES: &[Case] = cases![
    describes_the_machine,
    says_the_same_as_json,
    predicts_how_many_threads_fit,
    knows_the_mappings_of_many_threads,
    says_when_none_fits,
    predicts_how_many_default_pthreads_fit,
    points_at_a_stack_limit_that_no_pthread_fits_under,
    names_a_filter_that_refuses_pthreads,
    knows_that_a_pid_namespace_hides_limits,
];

fn describes_the_machine() {
    let text = rawthread(&["doctor"]).success().stdout;
    let setting = |name| fs::read_to_string(format!("/proc/sys/{name}")).unwrap().trim().to_owned();
    assert_fits(&text);
    assert_has(
        &text,
        &[
            &format!("kernel Linux {}", setting("kernel/osrelease")),
            if cfg!(target_env = "musl") { "libc musl" } else { "libc glibc 2." },
            &format!("page size {} KiB", page_size() >> 10),
            if setting("vm/overcommit_memory") == "2" {
                "overcommit strict"
            } else {
                "overcommit allowed"
            },
            "clone3 ",
            if guard_regions_work() { "regions available" } else { "regions unavailable" },
            if cfg!(target_env = "musl") { "musl checks pass" } else { "glibc checks pass" },
            "threads from clone",
            &format!("vm.max_map_count {}", setting("vm/max_map_count")),
        ],
    );
}

fn says_the_same_as_json() {
    setrlimit(Resource::RLIMIT_AS, 16 << 30, 16 << 30).unwrap();
    let arguments = ["doctor", "--stack-size", "1g", "--json"];
    let json: Value = serde_json::from_str(&rawthread(&arguments).success().stdout).unwrap();
    assert_eq!((&json["format"], &json["version"]), (&json!("rawthread-doctor"), &json!(1)));
    assert_eq!(json["machine"]["page_size"], page_size());
    assert_eq!(json["guard_regions"]["ok"], guard_regions_work());
    assert_eq!(json["spawn_method"], "clone");
    assert_eq!(json["libc_checks"], json!({"ok": true, "reason": null}));
    assert_eq!(json["limits"][0]["name"], "RLIMIT_AS");
    assert_eq!(json["limits"][0]["value"], 16u64 << 30);
    assert_eq!(json["threads_left"], 15);
    assert_has(&rawthread(&arguments[..3]).stdout, &["At most 15 more"]);
}

fn predicts_how_many_threads_fit() {
    setrlimit(Resource::RLIMIT_AS, 16 << 30, 16 << 30).unwrap();
    let text = rawthread(&["doctor", "--stack-size", "512m"]).success().stdout;
    assert_has(&text, &["with 512 MiB stacks fit: RLIMIT_AS binds first"]);
    let promised = text.split_once("At most ").unwrap().1.split(' ').next().unwrap();
    let promised: usize = promised.parse().unwrap();

    let create = || rawthread::Builder::new().stack_size(512 << 20).create(|| ()).ok();
    let made = std::iter::from_fn(create).collect::<Vec<_>>().len();
    // malloc's arenas take the rest, 64 MiB for each thread at the most.
    assert!((promised * 8 / 9 - 1..=promised).contains(&made), "{made} fit\n{text}");
}

/// The first threads take more of them than the rest.
fn knows_the_mappings_of_many_threads() {
    let json: Value = serde_json::from_str(&rawthread(&["doctor", "--json"]).stdout).unwrap();
    let limits = json["limits"].as_array().unwrap();
    let limit = limits.iter().find(|limit| limit["name"] == "vm.max_map_count").unwrap();
    let [most, promised] = ["value", "threads_left"].map(|key| limit[key].as_f64().unwrap());

    let mut threads = Vec::new();
    let [early, late] = [4500, 5000].map(|count| {
        threads.resize_with(count, || rawthread::Builder::new().create(|| ()).unwrap());
        fs::read_to_string("/proc/self/maps").unwrap().lines().count() as f64
    });
    let fit = 5000.0 + (most - late) / ((late - early) / 500.0).round();
    assert!((1.0..1.05).contains(&((promised + 50.0) / fit)), "{fit} fit, of {promised}");
}

fn says_when_none_fits() {
    let outcome = rawthread(&["doctor", "--stack-size", "1024 TiB"]);
    assert_eq!(outcome.status.code(), Some(1));
    assert_has(&outcome.stderr, &["not even one thread with a stack of 1024 TiB fits"]);
}

fn diagnosis() -> Value {
    serde_json::from_str(&rawthread(&["doctor", "--json"]).success().stdout).unwrap()
}

/// For the programs that we start.
fn set_default_stack(bytes: u64) {
    if cfg!(target_env = "musl") {
        inapplicable("musl's default stack is fixed");
    }
    setrlimit(Resource::RLIMIT_STACK, bytes, getrlimit(Resource::RLIMIT_STACK).unwrap().1).unwrap();
}

fn predicts_how_many_default_pthreads_fit() {
    set_default_stack(130 << 20);
    // It sets the same limit on itself.
    let made = trace(&case_of(fixture("cli_refusals"), "default-stacks")).0.threads.len();
    setrlimit(Resource::RLIMIT_AS, 600 << 20, 600 << 20).unwrap();
    let pthread = &diagnosis()["pthread"];
    assert_eq!(pthread["threads_left"], made);
    assert_eq!(pthread["stack_size"], 130 << 20);
    assert_eq!(pthread["limits"][0]["name"], "RLIMIT_AS");
}

fn points_at_a_stack_limit_that_no_pthread_fits_under() {
    set_default_stack(3 << 30);
    setrlimit(Resource::RLIMIT_AS, 2 << 30, 2 << 30).unwrap();
    let json = diagnosis();
    assert!(json["pthread"]["threads_left"] == 0 && json["threads_left"] != 0, "{json}");
    let text = rawthread(&["doctor"]).success().stdout;
    assert_fits(&text);
    assert_has(&text, &["No pthread with a 3 GiB stack can be made: RLIMIT_AS", "`ulimit -s`"]);
    let sized = rawthread(&["doctor", "--stack-size", "1m"]).success().stdout;
    assert!(sized.contains("pthreads with 1 MiB") && !sized.contains("ulimit -s"), "{sized}");
}

fn names_a_filter_that_refuses_pthreads() {
    // `posix_spawn` would be refused too, so the filter comes after the fork.
    let mut sandboxed = program(|| {
        seccomp::answer(libc::SYS_clone3, libc::EPERM);
        panic!("{}", command_line().args(["doctor", "--json"]).exec());
    });
    let json: Value = serde_json::from_str(&run(&mut sandboxed).success().stdout).unwrap();
    seccomp::answer(libc::SYS_clone3, libc::EPERM);
    assert_eq!(json["clone3"]["reason"], "a seccomp filter answers EPERM");
    // Not every libc calls clone3.
    match std::thread::Builder::new().spawn(|| ()) {
        Ok(_) => assert!(json["pthread"]["refusal"].is_null(), "{json}"),
        Err(_) => assert_has(json["pthread"]["refusal"].as_str().unwrap(), &["seccomp filter"]),
    }
}

/// Before Linux 6.14 all namespaces share one `pid_max`. From then, a new one starts with its own.
fn knows_that_a_pid_namespace_hides_limits() {
    let pids = |json: &Value| {
        json["limits"].as_array().unwrap().iter().find(|it| it["name"] == "kernel.pid_max").cloned()
    };
    require_root();
    let outside = pids(&diagnosis()).unwrap();
    if unshare(CloneFlags::CLONE_NEWPID).is_err() {
        inapplicable("this machine gives us no pid namespace");
    }
    let inside = command_line().args(["doctor", "--json"]).output().unwrap();
    let inside: Value = serde_json::from_slice(&inside.stdout).unwrap();
    if pids(&inside).unwrap()["value"] == outside["value"] {
        inapplicable("the new namespace has the same pid_max");
    }
    assert_eq!(pids(&inside).unwrap()["used"], 1);
    assert_has(&inside["warnings"].to_string(), &["only this pid namespace's"]);
}
