//! What the table allocates, as counted by the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use midge_sublist::{Filter, Key, Matches, Subject, Sublist, Word};

thread_local! {
    // Per thread, since tests run side by side.
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to `System` unchanged. The counters have no lazy initialiser and no
// destructor, so using them neither allocates nor panics.
#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get().wrapping_add(1));
        BYTES.set(BYTES.get().wrapping_add_unsigned(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get().wrapping_sub_unsigned(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// As large as a server's subscription.
type Value = [u64; 6];

const COUNT: usize = 30_000;

fn insert(list: &mut Sublist<Value>, filter: &str, queue: Option<&str>) -> Key {
    let queue = queue.map(|queue| Word::parse(queue).unwrap());
    list.insert(Filter::parse(filter).unwrap(), queue, Value::default())
}

fn allocations_of(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

#[test]
fn a_subscription_on_its_own_subject_costs_under_150_bytes_at_every_size() {
    let (mut list, before) = (Sublist::new(), BYTES.get());
    for count in 1..=COUNT as isize {
        insert(&mut list, &format!("orders.{count:09}"), None);
        let each = (BYTES.get() - before) / count;
        assert!(count < 2000 || each < 150, "{each} bytes each for {count}");
    }
}

#[test]
fn memory_returns_when_only_scattered_survivors_remain() {
    type Shape = fn(usize) -> (String, Option<String>);
    let shapes: [Shape; 4] = [
        |n| (format!("literal.{n}"), None),
        |n| (format!("wildcard.{n}.*"), None),
        |_| ("shared".into(), None),
        |n| ("queues".into(), Some(n.to_string())),
    ];
    for shape in shapes {
        let mut keys = Vec::with_capacity(COUNT);
        let (mut list, before) = (Sublist::new(), BYTES.get());
        for (filter, queue) in (0..COUNT).map(shape) {
            keys.push(insert(&mut list, &filter, queue.as_deref()));
        }
        let peak = BYTES.get() - before;
        for survivor_and_others in keys.chunks(100) {
            for &key in &survivor_and_others[1..] {
                list.remove(key);
            }
        }
        let kept = BYTES.get() - before;
        assert!(kept < peak / 15, "1% of {:?} keep {kept} of {peak} bytes", shape(0));
    }
}

#[test]
fn an_emptied_table_keeps_a_few_pages_and_its_old_keys_stay_dead() {
    let mut keys = Vec::with_capacity(COUNT);
    let (mut list, before) = (Sublist::new(), BYTES.get());
    let filter = |n: usize| format!("meter.{n}.{}", ["now", "*"][n % 2]);
    keys.extend((0..COUNT).map(|n| insert(&mut list, &filter(n), None)));
    assert!(keys.iter().all(|&key| list.remove(key).is_some()));
    let kept = BYTES.get() - before;
    assert!(kept < 20_000, "{kept} bytes are kept");

    for n in 0..COUNT {
        insert(&mut list, &filter(n), None);
    }
    assert!(keys.iter().all(|&key| list.get(key).is_none()));
}

#[test]
fn matching_allocates_nothing_once_warm() {
    let mut list = Sublist::new();
    for filter in ["a.b.c", "a.*.c", "*.b.>", ">"] {
        for queue in [None, Some("q"), Some("r")] {
            insert(&mut list, filter, queue);
        }
    }
    let (subject, mut found) = (Subject::parse("a.b.c").unwrap(), Matches::default());
    assert!(allocations_of(|| list.matches(subject, &mut found)) > 0);
    assert_eq!(allocations_of(|| list.matches(subject, &mut found)), 0);
    assert_eq!(allocations_of(|| assert!(list.has_interest(subject))), 0);
    assert_eq!(found.sets().count(), 12);
}

#[test]
fn churning_one_filter_allocates_nothing_once_warm() {
    for filter in ["_INBOX.0123456789012345678901", "_INBOX.0123456789012345678901.*"] {
        let mut list = Sublist::new();
        for resident in 0..200 {
            let mut churn = || {
                let key = insert(&mut list, filter, None);
                list.remove(key);
            };
            churn();
            churn();
            // Only text that is too long to store in place is allocated.
            assert_eq!(allocations_of(churn), usize::from(filter.len() > 30), "{resident}");
            insert(&mut list, &format!("resident.{resident}"), None);
        }
    }
}
