//! The devices that a container may use, as cgroup v1 rules and as a cgroup v2 program.

/// Character devices by major and minor number: null, zero, full, random, urandom, tty, ptmx and the terminals.
const ALLOWED: [(i32, Option<i32>); 8] =
    [(1, Some(3)), (1, Some(5)), (1, Some(7)), (1, Some(8)), (1, Some(9)), (5, Some(0)), (5, Some(2)), (136, None)];

pub(super) fn rules() -> impl Iterator<Item = String> {
    ALLOWED.into_iter().map(|(major, minor)| format!("c {major}:{} rwm", minor.map_or("*".into(), |n| n.to_string())))
}

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const SET: u8 = 0xb7;
const EXIT: u8 = 0x95;
const CHARACTER_DEVICE: i32 = 2;

fn instruction(code: u8, target: u8, source: u8, offset: i16, value: i32) -> [u8; 8] {
    let registers = if cfg!(target_endian = "little") { source << 4 | target } else { target << 4 | source };
    let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), value.to_ne_bytes());
    [code, registers, a, b, c, d, e, f]
}

/// An eBPF program that is given `{access << 16 | type, major, minor}` and returns 1 to allow.
pub(super) fn program() -> Vec<[u8; 8]> {
    let (context, kind, major, minor) = (1, 2, 3, 4);
    let answer = |allow| [instruction(SET, 0, 0, 0, allow), instruction(EXIT, 0, 0, 0, 0)];
    let mut program = vec![
        instruction(LOAD_WORD, kind, context, 0, 0),
        instruction(AND, kind, 0, 0, 0xffff),
        instruction(LOAD_WORD, major, context, 4, 0),
        instruction(LOAD_WORD, minor, context, 8, 0),
    ];
    for (allowed_major, allowed_minor) in ALLOWED {
        let rest = 2 + i16::from(allowed_minor.is_some());
        program.push(instruction(SKIP_UNLESS_EQUAL, kind, 0, rest + 1, CHARACTER_DEVICE));
        program.push(instruction(SKIP_UNLESS_EQUAL, major, 0, rest, allowed_major));
        program.extend(allowed_minor.map(|number| instruction(SKIP_UNLESS_EQUAL, minor, 0, 2, number)));
        program.extend(answer(1));
    }
    program.extend(answer(0));
    program
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(context: [i32; 3]) -> i32 {
        let (program, mut registers, mut next) = (program(), [0; 5], 0);
        loop {
            let [code, both, a, b, c, d, e, f] = program[next];
            let (target, offset) = (usize::from(both & 15), usize::from(u16::from_ne_bytes([a, b])));
            let value = i32::from_ne_bytes([c, d, e, f]);
            match code {
                LOAD_WORD => registers[target] = context[offset / 4],
                AND => registers[target] &= value,
                SET => registers[target] = value,
                SKIP_UNLESS_EQUAL if registers[target] != value => next += offset,
                SKIP_UNLESS_EQUAL => {}
                _ => return registers[0],
            }
            next += 1;
        }
    }

    #[test]
    fn the_program_allows_only_harmless_devices() {
        let (character, block) = (6 << 16 | 2, 6 << 16 | 1);
        for (name, context, expected) in [
            ("null", [character, 1, 3], 1),
            ("urandom", [character, 1, 9], 1),
            ("a terminal", [character, 136, 41], 1),
            ("mem", [character, 1, 1], 0),
            ("kmsg", [character, 1, 11], 0),
            ("console", [character, 5, 1], 0),
            ("a disk", [block, 8, 0], 0),
            ("a RAM disk with null's numbers", [block, 1, 3], 0),
        ] {
            assert_eq!(run(context), expected, "{name}");
        }
    }
}
