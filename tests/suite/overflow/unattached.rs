//! `catch` on a thread that has no zones.

use std::hint::black_box;
use std::panic::catch_unwind;

use rawthread::overflow::catch;
use rawthread::{attach, stack, threads};

use super::fatal::assert_report;
use super::{plunge, recurse, zone_is_closed};
use crate::probe::{KIB, MIB, mappings, readable};
use crate::support::{Case, cases};

pub const TESTS: &[Case] = cases![
    catch_brings_its_own_zones_and_takes_them_away,
    the_red_zone_gives_our_report,
    an_attachment_may_outlast_the_catch,
    with_no_room_for_zones_it_panics,
];

fn on_std<T: Send + 'static>(stack: usize, f: fn() -> T) -> T {
    std::thread::Builder::new().stack_size(stack).spawn(f).unwrap().join().unwrap()
}

fn catch_brings_its_own_zones_and_takes_them_away() {
    let recover = || {
        assert!(catch(recurse).is_err());
        let before = mappings();
        let layout = catch(|| {
            assert!(catch(recurse).is_err() && zone_is_closed() && threads().is_empty());
            stack::layout().unwrap()
        });
        catch_unwind(|| catch(|| std::panic::resume_unwind(Box::new(())))).unwrap_err();
        assert!(stack::layout().is_none() && readable(layout.unwrap().red_zone().start));
        assert_eq!(mappings(), before);
    };
    recover();
    on_std(MIB, recover);
    on_std((128 * KIB).max(6 * rawthread::raw::page_size()), recover);
}

fn the_red_zone_gives_our_report() {
    assert_report(|| _ = catch(plunge), "thread 'main'");
}

fn an_attachment_may_outlast_the_catch() {
    let attached = catch(|| attach().unwrap()).unwrap();
    assert!(zone_is_closed() && threads().len() == 1);
    drop(attached);
    assert!(catch(|| (drop(attach()), recurse())).is_err() && stack::layout().is_none());
    let attached = attach().unwrap();
    assert!(catch(|| (drop(attached), recurse())).is_err() && stack::layout().is_none());
}

fn with_no_room_for_zones_it_panics() {
    fn near_the_end(floor: usize) -> String {
        if black_box(&raw const floor).addr() > floor {
            return black_box(near_the_end(floor));
        }
        *catch_unwind(|| catch(|| unreachable!())).unwrap_err().downcast().unwrap()
    }
    std::panic::set_hook(Box::new(|_| ()));
    let message = on_std(MIB, || {
        near_the_end(catch(stack::layout).unwrap().unwrap().red_zone().start + 48 * KIB)
    });
    assert!(message.starts_with("overflow::catch cannot protect this thread"), "{message}");
}
