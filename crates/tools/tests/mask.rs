use basis_tasks_tools::Mask;
use proptest::{prelude::*, test_runner::RngSeed};

const SECRETS: [&str; 2] = ["abababababababab-é", "sk-0123456789abcdef"];

fn mask() -> Mask {
    Mask::new(SECRETS.map(String::from).into())
}

#[test]
fn placeholders_are_left_and_debug_shows_no_secret() {
    let mask = Mask::new(vec![String::new(), "ollama".into(), SECRETS[1].into()]);
    assert_eq!(mask.text(&format!("ollama {}", SECRETS[1])), "ollama [masked]");
    assert!(!format!("{mask:?}").contains("sk-"));
}

#[test]
fn only_the_start_of_a_secret_is_held_back() {
    let mut stream = mask().stream();
    assert_eq!((stream.push(b"go sk-01"), stream.push(b"!")), (b"go ".to_vec(), b"sk-01!".to_vec()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_stream_is_masked_wherever_it_is_split_or_flushed(
        parts in prop::collection::vec(prop::sample::select(&[SECRETS[0], SECRETS[1], "ab", "sk-01", "\n"][..]), 0..12),
        size in 1..30_usize,
    ) {
        let text = parts.concat();
        let (mut plain, mut flushed) = (mask().stream(), mask().stream());
        let (mut whole, mut eager) = (Vec::new(), Vec::new());
        for piece in text.as_bytes().chunks(size) {
            whole.extend(plain.push(piece));
            eager.extend([flushed.push(piece), flushed.flush()].concat());
        }
        whole.extend(plain.flush());
        prop_assert_eq!(String::from_utf8(whole).unwrap(), mask().text(&text));
        let eager = String::from_utf8_lossy(&eager);
        prop_assert!(SECRETS.iter().all(|secret| !eager.contains(secret)));
    }
}
