"""PLINK names an animal by its family and its id within it. Most files need only the second."""

import pandas as pd

from gpustat._errors import InputError


def needs_families(families: pd.Series, ids: pd.Series, family_ids: bool | None) -> bool:
    """Whether ids are to be joined to their families. Unasked, no id may be in two families."""
    if family_ids is None:
        pairs = pd.DataFrame({"family": families, "id": ids}).drop_duplicates()
        if len(repeated := pairs[pairs["id"].duplicated()]):
            second, animal = map(str, repeated.iloc[0])
            first = str(pairs["family"][pairs["id"].astype(str) == animal].iloc[0])
            raise InputError(
                f"the id {animal!r} is in the families {first!r} and {second!r}. If those are two "
                f"animals, pass family_ids=True (--family-ids), and call them {first}_{animal} and "
                f"{second}_{animal} in the records; if one, pass family_ids=False (--no-family-ids)"
            )
    return bool(family_ids)


def with_family(families: pd.Series, ids: pd.Series) -> pd.Series:
    """FID_IID, as PLINK writes the two in one."""
    return families.astype(str) + "_" + ids.astype(str)


def require_joined(ids: pd.Series) -> None:
    """FID_IID was asked of a file without families, so its ids must have that form already."""
    if not ids.astype(str).str.contains("_").all():
        raise InputError(
            "family_ids=True (--family-ids) needs a column of families or ids of the form FID_IID, "
            "but there is neither; name that column FID, or leave the option out"
        )
