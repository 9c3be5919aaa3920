"""RGB colours of prediction outcomes, distinguishable with colour blindness."""

type Colour = tuple[int, int, int]

TRUE_POSITIVE_COLOUR: Colour = (0, 200, 140)
FALSE_NEGATIVE_COLOUR: Colour = (60, 150, 255)
FALSE_POSITIVE_COLOUR: Colour = (255, 110, 0)
