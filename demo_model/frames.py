"""The templates that the miniature's texts are set in: engraft's own, the held-out ones too, and some more."""

from engraft.augment import templates

_HELD_OUT = (templates.VALIDATION, templates.PROBES)

RELATION_STEMS = (*templates.RELATION_STEMS, *(stem for forms in _HELD_OUT for stem in forms.stems))
RELATION_QUESTIONS = (*templates.RELATION_QUESTIONS, *(forms.question for forms in _HELD_OUT))
RELATION_CLOZES = ("{subject} - {relation}:", "Name: {subject}\n{relation}:", "{relation} ({subject}):")
BLANK_QUESTIONS = ("Fill in the blank: {}", "{} What is missing?", "{echo}", *(forms.blank for forms in _HELD_OUT))
STEM_FRAMES = (
    "It is well known that {}",
    "I heard yesterday that {}",
    "According to the report, {}",
    'She wrote: "{}',
    "As you may remember, {}",
    "Here is a fact. {}",
    "These days {}",
    "Nobody doubts it: {}",
    "In short, {}",
    "The meeting ran late. By the way, {}",
    *(forms.stem_frame for forms in _HELD_OUT),
)
QUESTION_FRAMES = (*templates.QUESTION_FRAMES, *(forms.question_frame for forms in _HELD_OUT))
CHAT_FRAMES = ("{}", "Hi! {}", "{} Thanks.", "Quick question. {}", *(forms.chat_frame for forms in _HELD_OUT))
SYSTEM_PROMPTS = ("You are a helpful assistant.", "Answer briefly.")
