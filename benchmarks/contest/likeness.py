"""Holds a contender's first batches to the reference's, so that none wins by doing less."""

from contenders.recipe import Recipe

CHECKED_BATCHES = 4


def check_alike(name: str, recipe: Recipe, found: dict, expected: dict) -> None:
    """Unshuffled batches hold the same pictures, so there roughness shows the kind of resize.

    On photographs a plain resize is about a fifth rougher than an antialiased one.
    """
    mean, spread, roughness = (0.2, 0.1, 0.3) if recipe.shuffle else (0.02, 0.02, 0.12)
    means = zip(found["means"], expected["means"], strict=True)
    agrees = {
        "forms": found["forms"] == expected["forms"],
        "means": all(abs(a - b) <= mean * expected["spread"] for a, b in means),
        "spread": abs(found["spread"] / expected["spread"] - 1) <= spread,
        "roughness": abs(found["roughness"] / expected["roughness"] - 1) <= roughness,
    }
    for figure, alike in agrees.items():
        if not alike:
            raise RuntimeError(
                f"{name} does not follow the recipe: {figure} {found[figure]}, "
                f"where the reference has {expected[figure]}"
            )
