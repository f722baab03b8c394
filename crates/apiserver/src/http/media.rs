//! `Content-Type` and `Accept`.

/// A media type with its parameters, such as `application/json;as=Table`.
#[derive(Clone, Copy)]
pub(crate) struct MediaType<'a>(pub(crate) &'a str);

impl<'a> MediaType<'a> {
    /// The type without its parameters.
    pub(crate) fn essence(self) -> &'a str {
        self.0.split(';').next().unwrap_or_default().trim()
    }

    pub(crate) fn parameter(self, name: &str) -> Option<&'a str> {
        let mut pairs = self.0.split(';').skip(1).filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    }

    pub(crate) fn is_json(self) -> bool {
        matches!(self.essence(), "application/json" | "application/*" | "*/*" | "")
    }
}

/// The types in an `Accept` header, the most wanted first.
pub(crate) fn accepted(header: &str) -> Vec<MediaType<'_>> {
    let quality = |media: &MediaType| media.parameter("q").and_then(|q| q.parse().ok()).unwrap_or(1.0_f32);
    let mut types: Vec<MediaType> = header.split(',').map(MediaType).collect();
    types.sort_by(|a, b| quality(b).total_cmp(&quality(a)));
    types
}
