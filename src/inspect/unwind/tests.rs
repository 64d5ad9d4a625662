//! Stacks and tables made by hand, for what a compiler cannot be asked to produce.

use super::*;

const IS_X86: bool = cfg!(target_arch = "x86_64");
/// The DWARF numbers of the stack pointer and the return address.
const SP: u8 = if IS_X86 { 7 } else { 31 };
const RA: u8 = if IS_X86 { 16 } else { 30 };

/// Two functions with tables, code without, and the stack.
const INNER: u64 = 0x2000;
const OUTER: u64 = 0x2100;
const BARE: u64 = 0x3000;
const STACK: u64 = 0x4000;
const END: u64 = 0x5000;

struct Image {
    memory: Vec<u8>,
    table: Table,
}

impl Image {
    /// `INNER` has a frame of 16 bytes and then `instructions`. `OUTER` has no caller.
    fn new(instructions: &[u8]) -> Self {
        let common = [&[0xff; 4][..], &[1, 0, 1, 0x78, RA], &[0x0c, SP, 16, 0x80 | RA, 1]].concat();
        let entry = |start: u64, instructions: &[u8]| {
            [&[0; 4][..], &start.to_le_bytes(), &0x100u64.to_le_bytes(), instructions].concat()
        };
        let entries = [common, entry(INNER, instructions), entry(OUTER, &[0x07, RA])];
        let bytes = entries.map(|it| [&(it.len() as u32).to_le_bytes()[..], &it].concat()).concat();
        let table = Table::new(Section::default(), Section::default(), bytes);
        Self { memory: vec![0; END as usize], table }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.memory[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Writes a call of `callee` that ends at `after`, and puts its return address in `slot`.
    fn call(&mut self, after: u64, callee: u64, slot: u64) {
        let distance = callee.wrapping_sub(after) as u32;
        if IS_X86 {
            self.write(after - 5, &[&[0xe8][..], &distance.to_le_bytes()].concat());
        } else {
            self.write(
                after - 4,
                &(0x9400_0000 | distance.wrapping_add(4) << 4 >> 6).to_le_bytes(),
            );
        }
        self.write(slot, &after.to_le_bytes());
    }

    fn frames_from(&mut self, instruction: u64) -> Vec<u64> {
        backtrace(self, Registers { instruction, stack_pointer: STACK, ..Default::default() }, 10)
    }
}

impl Memory for Image {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Option<()> {
        buffer.copy_from_slice(self.memory.get(address as usize..)?.get(..buffer.len())?);
        Some(())
    }
}

impl Process for Image {
    fn site(&mut self, address: u64) -> Site {
        let is_bare = (BARE..STACK).contains(&address);
        let otherwise = if is_bare { Site::Undescribed { function: None } } else { Site::Data };
        self.table.site(address).unwrap_or(otherwise)
    }

    fn is_known_code(&mut self, address: u64) -> bool {
        (INNER..STACK).contains(&address)
    }
}

fn frames_by(instructions: &[u8]) -> Vec<u64> {
    let mut image = Image::new(instructions);
    image.call(OUTER + 8, INNER, STACK + 8);
    image.write(STACK, &(STACK + 16).to_le_bytes());
    image.frames_from(INNER)
}

#[test]
fn an_expression_may_read_memory_but_not_loop() {
    // The caller's stack pointer is the word at ours.
    assert_eq!(frames_by(&[0x0f, 3, 0x70 + SP, 0, 0x06]), [INNER, OUTER + 7]);
    // A jump to itself.
    assert_eq!(frames_by(&[0x0f, 3, 0x2f, 0xfd, 0xff]), [INNER]);
}

#[test]
fn a_rule_that_leads_nowhere_ends_the_walk() {
    // A frame of no bytes, whose return address is its first word.
    let mut image = Image::new(&[0x0e, 0, 0x80 | RA, 0]);
    image.call(INNER + 8, INNER, STACK);
    assert_eq!(image.frames_from(INNER), [INNER, INNER + 7]);
}

#[test]
#[cfg(target_arch = "aarch64")]
fn a_signed_return_address_is_followed() {
    const NEGATE_RA_STATE: u8 = 0x2d;
    let mut image = Image::new(&[NEGATE_RA_STATE]);
    image.write(STACK + 8, &((0x5a << 48) | (OUTER + 8)).to_le_bytes());
    assert_eq!(image.frames_from(INNER), [INNER, OUTER + 7]);
}

#[test]
fn the_search_passes_over_a_frame_that_has_returned() {
    // `OUTER` called `INNER`, which called code without tables. Now `OUTER` has called that itself.
    let mut image = Image::new(&[]);
    image.call(INNER + 8, BARE, STACK + 8);
    image.call(OUTER + 16, BARE, STACK + 24);
    assert_eq!(image.frames_from(BARE + 0xf00), [BARE + 0xf00, OUTER + 15]);

    image.call(OUTER + 8, INNER, STACK + 24);
    assert_eq!(image.frames_from(BARE + 0xf00), [BARE + 0xf00, INNER + 7, OUTER + 7]);
}

#[test]
fn any_table_and_any_stack_give_a_walk_that_ends() {
    let rounds = std::env::var("RAWTHREAD_TEST_ROUNDS").map_or(1, |it| it.parse().unwrap());
    let mut longest = 0;
    for seed in 0..300 * rounds {
        let random = &mut fastrand::Rng::with_seed(seed);
        // Low bytes are the instructions that take operands, and high ones those of expressions.
        let byte = |_| if random.bool() { random.u8(..0x18) } else { random.u8(..) };
        let mut image = Image::new(&Vec::from_iter((0..seed % 12).map(byte)));
        for slot in (STACK..STACK + 256).step_by(8) {
            match random.u8(..3) {
                0 => image.call(random.u64(INNER + 8..STACK), random.u64(INNER..STACK), slot),
                1 => image.write(slot, &random.u64(STACK..STACK + 256).to_le_bytes()),
                _ => {
                    image.write(slot, &(random.u64(..) | u64::MAX << random.u8(..64)).to_le_bytes())
                }
            }
        }
        longest = longest.max(image.frames_from([INNER, BARE][random.usize(..2)]).len());
    }
    assert!((3..=10).contains(&longest), "{longest}");
}
