//! "Did you mean …?"

/// The known word that `word` is most likely a slip for.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let allowed = (word.chars().count() / 3).clamp(1, 3);
    let near = known.into_iter().filter(|it| it.len().abs_diff(word.len()) <= 4 * allowed);
    let scored = near.map(|it| (strsim::osa_distance(&word, &it.to_lowercase()), it));
    scored
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, it)| it)
}
