use crate::reply::Features;

/// What a request holds that it could go without, should the server refuse it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Carried {
    pub(crate) attachments: bool,
    pub(crate) new_attachments: bool,
    pub(crate) opaque_data: bool,
    pub(crate) system_notes: bool,
    pub(crate) features: Features,
    /// Whether its marks and its output limit are guesses.
    pub(crate) guesses: bool,
    /// The size of all that it holds: the prompt, the tools and the messages.
    pub(crate) bytes: usize,
    pub(crate) unanswered: Unanswered,
}

/// The sizes of the messages between the last reply and the user's newest message. A call that a
/// server refused leaves its message or its tools' results there.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unanswered {
    pub(crate) largest: usize,
    /// The user's, apart from the largest. A user whose message fails may well send it again.
    pub(crate) further_tries: usize,
}
