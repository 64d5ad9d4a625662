//! `explain --inside`, held against gdb and the libc's debug information.

use std::fs;

use serde_json::Value;

use super::{IS_MUSL, all, inside, instructions_of, list, step};
use crate::support::{Case, cases, command_line, inapplicable, run, skip, tool};

pub const CASES: &[Case] = cases![gdb_sees_the_same_functions, gdb_knows_the_same_fields];

/// What gdb prints as it runs `script` on the subject.
fn gdb(script: &str) -> String {
    if IS_MUSL {
        inapplicable("gdb cannot unwind musl");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("set debuginfod enabled off\nset breakpoint pending on\n{script}\n"))
        .unwrap();
    let mut gdb = tool("gdb");
    gdb.args(["-nx", "-batch", "-x"])
        .arg(file.path())
        .arg("--args")
        .arg(command_line().get_program());
    run(gdb.args(["internal-subject", "pthread", "trace"])).success().stdout
}

fn with_symbols() -> Value {
    let report = inside(&["pthread"]);
    if report["notes"].to_string().contains("libc6-dbg") {
        skip("needs libc6-dbg");
    }
    report
}

fn gdb_sees_the_same_functions() {
    let report = with_symbols();
    let first = &report["threads"][0];
    let seen = gdb("break pthread_create\nrun\ndelete\n\
        break _dl_allocate_tls_init\ncatch syscall mprotect\ncontinue\necho @guard stack\\n\nbt\ndelete 3\n\
        continue\necho @build control block\\n\nbt\n\
        echo @\\n\ndelete\nup\nset $end = $pc\ndown\nset $count = 0\n\
        while $pc != $end\nset $last = $pc\nstepi\nset $count += $pc != $last\nend\n\
        printf \"@%d\", $count");
    let [_, guard, build, _, count] = seen.split("\n@").collect::<Vec<_>>()[..] else {
        panic!("{seen}")
    };
    for (name, backtrace) in [guard, build].map(|it| it.split_once('\n').unwrap()) {
        // A frame reads `#1  0x7ffff7d in name (…) at file`, without the address if it is inlined.
        let frames = backtrace.lines().filter(|line| line.starts_with('#'));
        let frames =
            frames.map(|line| line.split(" (").next().unwrap().rsplit(' ').next().unwrap());
        let frames: Vec<_> = frames.take_while(|it| !it.contains("pthread_create")).collect();
        assert!(frames.len() >= 2 && frames.contains(&"allocate_stack"), "{seen}");
        let ours = list(&step(first, name)["functions"]);
        // We also have the functions that jumped to the next, of which no frame is left.
        let bare = |name: &str| name.trim_start_matches("__GI_").trim_start_matches('_').to_owned();
        let mut path = Vec::new();
        let has_all_frames = |function: &Value| {
            path.truncate(function["depth"].as_u64().unwrap() as usize);
            path.push(bare(function["name"].as_str().unwrap()));
            let mut path = path.iter();
            frames.iter().rev().all(|frame| path.any(|name| *name == bare(frame)))
        };
        assert!(ours.iter().any(has_all_frames), "{name}: no {frames:?} in {ours:#?}");
    }
    assert_eq!(count.parse(), Ok(instructions_of(first, "_dl_allocate_tls_init")));
}

fn gdb_knows_the_same_fields() {
    let report = with_symbols();
    // On aarch64 `dtv` lies behind the struct.
    let is_named = |it: &&Value| it["name"].is_string() && it["name"] != "dtv";
    let fields: Vec<_> = all(&report["threads"][0], "fields").filter(is_named).collect();
    let ask = |field: &&Value| {
        format!("printf \"@%d\\n\", &((struct pthread *) 0)->{}\n", field["name"].as_str().unwrap())
    };
    let seen =
        gdb(&format!("break pthread_create\nrun\n{}", fields.iter().map(ask).collect::<String>()));
    let offsets: Vec<_> = seen.lines().filter_map(|line| line.strip_prefix('@')).collect();
    assert!(fields.len() >= 15, "{fields:#?}");
    assert_eq!(fields.iter().map(|it| it["offset"].to_string()).collect::<Vec<_>>(), offsets);
}
