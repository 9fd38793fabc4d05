"""A plain-language privacy statement for one run's settings. docs/security.md has the arguments."""

from dataclasses import dataclass

from fedga_secure.analyses.metrics.results import FEWEST
from fedga_secure.config.file import Config
from fedga_secure.evolution.strategies import strategy_for
from fedga_secure.report import units
from fedga_secure.report.guarantee import Guarantee
from fedga_secure.report.layout import Facts
from fedga_secure.settings.run import SchemeName, Settings


def _reports(private: bool) -> str:
    always = "the settings, who took part, the model's size, sample counts, timings"
    if private:
        return f"{always}, any audit figures, and no loss or fitness"
    return f"{always}, picks, and each site's rounded losses, metrics and audit figures"


def in_brief(scheme: SchemeName, private: bool) -> Facts:
    if scheme == "plain":
        everything = f"EVERY MODEL AND STATISTIC, NOT ENCRYPTED; also {_reports(private)}"
        return [("The server saw", everything), ("It could not see", "rows of data")]
    hidden = "any parameter, any row of data, the pooled statistics, or the key"
    return [("The server saw", f"ciphertexts, {_reports(private)}"), ("It could not see", hidden)]


@dataclass(frozen=True)
class Statement:
    settings: Settings
    networked: bool
    regroupings: int | None = None  # a site cannot know of other groups' changes

    def paragraphs(self) -> dict[str, str]:
        """By heading."""
        parts = {
            "Where it ran": self._place(),
            "What left a site": self._sent(),
            "The server saw": self._server(),
            "Each site saw": self._sites(),
            "If parties collude": self._collusion(),
            "The model": self._model(),
            "Not promised": self._limits(),
        }
        found = {heading: " ".join(filter(None, sentences)) for heading, sentences in parts.items()}
        guarantee = Guarantee.agreed(self.settings.privacy)
        return guarantee.amend(found) if guarantee else found

    @property
    def _private(self) -> bool:
        return self.settings.privacy is not None

    @property
    def _plain(self) -> bool:
        return self.settings.scheme == "plain"

    @property
    def _pooled(self) -> bool:
        """Statistics and test results are summed for data files."""
        return isinstance(self.settings, Config) and not self.settings.data.factory

    def _place(self) -> list[str]:
        if self.networked:
            return [
                "Each site ran its own copy of the software, and reached the server over TLS.",
                "Someone watching the network saw who connected, when, and how much was sent.",
            ]
        return [
            "All parties ran in one process on one machine, which held every site's data and the "
            "key. Nothing was hidden from whoever ran it. The rest says what these settings give "
            "when each site runs on a machine of its own."
        ]

    def _sent(self) -> list[str]:
        how = "NOT ENCRYPTED" if self._plain else f"encrypted ({self.settings.scheme}) and masked"
        if self._private:
            return [
                f"No row of data. In each round: the model that it had trained with noise, {how}, "
                "and a few readable numbers about that model.",
                f"Once, also {how}: noisy counts of its columns and test results." * self._pooled,
            ]
        return [
            f"No row of data. In each round: the model that it had trained, {how}, and a few "
            "readable numbers, such as its loss.",
            f"Once, also {how}: its column statistics, and counts and sums from its held-out "
            "and test rows." * self._pooled,
        ]

    def _server(self) -> list[str]:
        audited = strategy_for(self.settings).watchful
        return [
            "Every site's model and sums, in the clear." * self._plain,
            f"It could read {_reports(self._private)}.",
            "It was told if a site failed, and in which way, or if its weights neared the limit.",
            (
                "Its own copy of the config names the columns, and any classes and categories that "
                "the sites chose to list there. It was sent none, and its outputs hold none."
            )
            * self._pooled,
            "For the audit it also saw how large each site's update was, and how well it agreed "
            "with its group's." * audited,
            "It had no key, so it could not read any model, pooled statistic or test result. The "
            "sites checked its arithmetic on every model." * (not self._plain),
        ]

    def _sites(self) -> list[str]:
        size, share = self.settings.min_group_size, self.settings.max_share
        if size < 3:
            groups = f"Models from groups that could be as small as {size}, so a site could work "
            groups += "out another's update."
        else:
            groups = f"Only models mixed from groups of at least {size} sites, and every site's "
            groups += "name and sample count."
        capped = f"With {units.counted(size - 2, 'member')} taken out, no site held over "
        capped += f"{share:.0%} of the rest of its group."
        uncapped = "No cap limited a site's share, so a large site's update can show through."
        return [
            groups,
            (capped if share < 1 else uncapped) * (size >= 3),
            (
                "It also saw column statistics and test results summed over the sites, from which "
                "it can subtract its own. Outcomes were counted by score only in bands that held "
                f"at least {FEWEST} people besides those of any one site. Totals, such as the "
                "confusion matrix or the squared error, are exact, so they can show the outcome of "
                "a lone extreme patient, though not who that is. The statistics are histograms, "
                "whose sparse cells can likewise hold one person."
            )
            * (self._pooled and not self._private),
            "It also saw the noisy counts, summed." * (self._pooled and self._private),
        ]

    def _collusion(self) -> list[str]:
        size = self.settings.min_group_size
        if self._plain:
            return ["The server alone has every site's updates, and can pass them to anyone."]
        if size < 3:
            return ["One site, with or without the server, can work out another's update."]
        if self.settings.groups:
            groups = "The groups were pinned, so the server could not regroup to compare rounds."
        else:
            groups = "The groups were not pinned, so such a server could regroup the sites and "
            groups += "compare rounds, which says more about single sites."
        if self.settings.strategy == "patent" and not self.settings.groups:
            groups += " This strategy regroups in every round."
        elif self.regroupings == 0:
            groups += " They never changed in this run."
        elif self.regroupings:
            groups += f" They changed {units.counted(self.regroupings, 'time')} in this run."
        return [
            f"The server together with {units.counted(size - 2, 'site')} of a group can open "
            "only sums of whole groups, each of which still mixes at least two other sites.",
            f"In a group of {size}, any {size - 1} sites can work out the last one's update.",
            "A server that cheats with a site's help can forge models, which can be built to draw "
            "out training data, or to make a sum show one site's update.",
            groups,
        ]

    def _model(self) -> list[str]:
        if self._private:
            return ["Every site has the final model. Differential privacy bounds what it reveals."]
        return [
            "Every site has the final model. Like any trained model it can reveal something about "
            "the people in its training data: this run used no differential privacy."
        ]

    def _limits(self) -> list[str]:
        return [
            "A sum over a few sites still resembles each of them, and someone who knows nearly "
            "all of its rows can learn about the rest." * (not self._private),
            "The server or a site can end a run, and a site can lie about its data.",
            "The software has had no independent audit.",
        ]
