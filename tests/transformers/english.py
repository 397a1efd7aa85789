"""Composes English inputs from a seed. As a command, it prints sentences: english.py COUNT."""

import random
import sys


def phrases(text: str) -> list[str]:
    return text.split("|")


PEOPLE = phrases(
    "the mayor|my younger sister|a retired pilot|the night nurse|our new neighbour|the head of the school|"
    "a farmer from the valley|the company's lawyer|Dr. Okafor|Mrs. Lindqvist|an engineer named José|the coach|"
    "a group of students|the harbour master|the minister of transport|her grandfather|the owner of the café"
)
DEEDS = phrases(
    "repaired the old bridge|sold 250 tickets|lost the keys to the cellar|planted a row of apple trees|"
    "wrote a long letter to the council|opened a second bakery|refused to sign the contract|found a box of coins|"
    "cancelled the evening train|paid $1,400 for a used piano|rescued two dogs from the river|won the chess final|"
    "painted the kitchen green|asked for a smaller office|measured the depth of the lake|borrowed a red bicycle|"
    "raised the price of bread by 12%|translated the report into Polish|closed the road to heavy lorries"
)
TIMES = phrases(
    "on Monday|last winter|shortly after midnight|in March 2019|before the storm|at 7:45 in the morning|yesterday|"
    "during the holidays|three weeks ago|after a long meeting|for the first time in years"
)
PLACES = phrases("Leeds|Porto|a village near Graz|the north of Canada|Nairobi|the old town|Osaka|a suburb of Lyon")
REASONS = phrases(
    "the winter had been unusually cold|nobody else was willing to do it|the budget was almost spent|"
    "the children had asked for it|prices were still rising|the first attempt had failed|the roof was leaking|"
    "many people had complained about the noise|the insurance did not cover the damage|time was running out"
)
REMARKS = phrases(
    "Thank you.|Good morning!|Where is the nearest pharmacy?|Please do not lean out of the window.|"
    "The soup needs more salt.|Water expands when it freezes.|How much does a room for two nights cost?|"
    "Press the green button, then wait ten seconds.|I have never seen so much snow.|That is not what we agreed."
)
FORMS = (
    "{person} {deed}.",
    "{person} {deed} {time}.",
    "{time}, {person} {deed} in {place}.",
    "{person} {deed} because {reason}.",
    "Although {reason}, {person} {deed} {time}.",
    "Do you know why {person} {deed}?",
    '"We had no choice," said {person}, who {deed} {time}.',
    "{person} {deed}, and {other} {other_deed}.",
    "In {place}, where {reason}, {person} {deed}; {time}, {other} {other_deed}.",
    "According to {other}, {person} {deed} {time}, but only because {reason}.",
)
EVENTS = phrases(
    "A fire destroyed a furniture factory|Heavy rain flooded dozens of homes|A new hospital opened|"
    "Bus drivers went on strike|Police arrested two men after a museum robbery|A rare whale was seen off the coast|"
    "Voters rejected a plan for a stadium|A power cut stopped all trains|Scientists uncovered a Roman wall"
)
FOLLOW_UPS = phrases(
    "Officials said that about {number} people were affected.|The cost is put at {number} million euros.|"
    "Nobody was hurt, a spokeswoman told reporters.|An inquiry is expected to report within {number} days.|"
    "Local shops say that they have lost {number} percent of their trade.|It is the third such case this year.|"
    "Residents have collected {number} signatures and plan to meet next week."
)


def sentence(rng: random.Random) -> str:
    person, other = rng.sample(PEOPLE, 2)
    deed, other_deed = rng.sample(DEEDS, 2)
    parts = {"time": rng.choice(TIMES), "place": rng.choice(PLACES), "reason": rng.choice(REASONS)}
    text = rng.choice(FORMS).format(person=person, other=other, deed=deed, other_deed=other_deed, **parts)
    return text[0].upper() + text[1:]


def article(rng: random.Random, words: int) -> str:
    """A news item of at least this many words."""
    lines = [f"{rng.choice(EVENTS)} in {rng.choice(PLACES)} {rng.choice(TIMES)}."]
    follow_ups = rng.sample(FOLLOW_UPS, len(FOLLOW_UPS))
    while len(" ".join(lines).split()) < words:
        reported = follow_ups and rng.random() < 0.6
        lines.append(follow_ups.pop().format(number=rng.randint(2, 90)) if reported else sentence(rng))
    return " ".join(lines)


def task(rng: random.Random) -> str:
    """An input in one of the forms that T5 was trained on."""
    language = rng.choice(["German", "German", "French", "Romanian"])
    kind = rng.random()
    if kind < 0.1:
        return f"translate English to {language}: {rng.choice(REMARKS)}"
    if kind < 0.65:
        return f"translate English to {language}: " + " ".join(sentence(rng) for _ in range(rng.choice([1, 1, 2])))
    if kind < 0.85:
        return "summarize: " + article(rng, rng.randint(30, 130))
    if kind < 0.95:
        return "question: What happened, and where? context: " + article(rng, 25)
    return "cola sentence: " + sentence(rng)


if __name__ == "__main__":
    generator = random.Random(0)
    for _ in range(int(sys.argv[1])):
        print(sentence(generator))
