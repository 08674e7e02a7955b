"""Tells a class at one exact value from a component that has collapsed, and words the warning about the latter."""

from collections.abc import Sequence

from bigmix.emissions.base import Finding
from bigmix.errors import listing
from bigmix.kernels.exact import gain_by_chance, least_exact_share


def rests_on_few_rows(finding: Finding, n_rows: int) -> bool:
    """Whether the finding is of an exact component with too few of the `n_rows` rows to be a class."""
    return finding.kind == "exact" and finding.share < least_exact_share(n_rows)


def collapses(findings: Sequence[Finding], n_rows: int) -> list[Finding]:
    """Pick the findings of components whose widths the data does not give."""
    return [finding for finding in findings if finding.kind == "collapsed" or rests_on_few_rows(finding, n_rows)]


def has_own_collapse(findings: Sequence[Finding], n_components: int) -> bool:
    """Whether a component has collapsed in a way that not all do. A constant feature is no fault of one run."""
    components_by_features: dict[tuple[int, ...], set[int]] = {}
    for finding in findings:
        if finding.kind == "collapsed":
            components_by_features.setdefault(finding.features, set()).add(finding.component)
    return any(len(components) < n_components for components in components_by_features.values())


def unearned_gain(findings: Sequence[Finding], n_rows: int) -> float:
    """Give the log-likelihood for each observation that exact components gain on any rounded data.

    Their densities overstate the probabilities of their values, and some value is always common by chance.
    """
    exact = [finding for finding in findings if finding.kind == "exact"]
    if not exact:
        return 0.0
    overstated = sum(finding.share * finding.excess for finding in exact)
    n_components = len({finding.component for finding in exact})
    return overstated + n_components * gain_by_chance(n_rows) / n_rows


def collapse_warning(flat: Sequence[Finding], noun: str, order: Sequence[int], names: Sequence[str]) -> str:
    """Describe all of a fit's `collapses` at once. `order` numbers the classes, and `names` are the features'."""
    numbers = sorted({order.index(finding.component) for finding in flat})
    positions = sorted({i for finding in flat for i in finding.features}) or range(len(names))
    features = listing([names[i] for i in positions])

    subject = f"{noun.capitalize()} {numbers[0]} has"
    owner = "its"
    if len(numbers) > 1:
        subject = f"{noun.capitalize()}s {', '.join(map(str, numbers))} have"
        owner = "their"

    is_everywhere = len(numbers) == len(order) and all(finding.kind == "collapsed" for finding in flat)
    if not is_everywhere:
        cause = f"{owner} observations are too few or too alike in {features}"
        remedy = f"Fit fewer {noun}s, or give reg_covar or a stronger prior"
    elif len(positions) == 1:
        cause = f"{features} does not vary within a {noun}"
        remedy = "Leave that feature out, or give reg_covar"
    else:
        cause = f"{features} are constant or determine each other within a {noun}"
        remedy = "Leave out the features that add nothing, or give pca or reg_covar"
    return f"{subject} collapsed: {cause}, so a variance is at its floor. {remedy}."
