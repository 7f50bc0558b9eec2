"""`doctor`."""

from rich.text import Text

from gangline_cli.showing.screen import Screen, plain, state
from gangline_install.doctor.findings import Check, Report
from gangline_ledger.wording import counted


def draw_report(screen: Screen, report: Report) -> None:
    screen.table(["", "", ""], ([state(c.result), c.name, _words(c)] for c in report.checks))
    screen.gap()
    failed = sum(check.result == "failed" for check in report.checks)
    warned = sum(check.result == "warning" for check in report.checks)
    verdict = f"{counted(failed, 'check')} failed" if failed else "No check failed"
    screen.line(f"{verdict}; {counted(warned, 'warning')}." if warned else f"{verdict}.")


def _words(check: Check) -> Text:
    fix = [Text("\n"), plain("Fix: ", "bold"), plain(check.fix)] if check.fix else []
    return Text.assemble(plain(check.message), *fix)
