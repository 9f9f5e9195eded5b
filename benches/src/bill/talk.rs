//! What is said in a long session. Every side is given the same.

/// The size of a turn, near enough: a user's message, and all that follows until the next one.
pub(super) const TURN_BYTES: usize = 12_000;
/// The size of each summary.
pub(super) const SUMMARY_BYTES: usize = 2000;

const WORDS: [&str; 16] = [
    "order", "parcel", "left", "the", "depot", "on", "Friday", "and", "driver", "will", "bring",
    "it", "to", "your", "shop", "today",
];

/// Where the bytes of a turn are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Talk {
    /// In a question of 4 kB and an answer of 8 kB.
    Dialogue,
    /// In one tool result of 11.4 kB, between a short question and a short answer.
    Tools,
}

/// The texts of one turn.
#[derive(Clone, Debug, Default)]
pub struct Turn {
    /// How many turns came before it.
    pub number: usize,
    /// The user's message.
    pub question: String,
    /// What the tool returns, if the model calls it.
    pub result: Option<String>,
    /// The model's last reply.
    pub answer: String,
}

impl Talk {
    /// The turn that has `number` before it.
    pub fn turn(self, number: usize) -> Turn {
        let (question, answer) = match self {
            Self::Dialogue => (4000, 8000),
            Self::Tools => (200, 400),
        };
        let result = || prose("Result", number, TURN_BYTES - question - answer);
        Turn {
            number,
            question: prose("Question", number, question),
            result: (self == Self::Tools).then(result),
            answer: prose("Answer", number, answer),
        }
    }
}

impl Turn {
    /// The time of day at this turn, which an application tells the model.
    pub fn time(&self) -> String {
        format!("It is {:02}:{:02}.", 8 + self.number / 60, self.number % 60)
    }
}

/// So many bytes of words. The label and the number come first, so that no cache can take one text
/// for another.
pub fn prose(label: &str, number: usize, bytes: usize) -> String {
    let mut text = format!("{label} {number}:");
    for word in WORDS.iter().cycle().skip(number % WORDS.len()) {
        if text.len() >= bytes {
            break;
        }
        text.extend([" ", word]);
    }
    text.truncate(bytes);
    text
}
