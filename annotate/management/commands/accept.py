import sys
from typing import Any

from django.core.management.base import CommandParser

from annotate.acceptance import audit, pools, reports, verdicts
from annotate.acceptance.pools import AuditOptions
from annotate.acceptance.reports import AcceptanceReport
from annotate.errors import ConflictError
from annotate.jobs import lifecycle
from annotate.management.arguments import share, text
from annotate.management.base import SteplabelCommand, UsageError, printable
from annotate.management.foreground import run_here
from annotate.management.model_flags import positive
from annotate.models import Acceptance, Job, Project
from annotate.projects import settings
from annotate.queue import rebuild

_NEED_SOURCE = ("max_error", "audit", "estimate", "again", "background")


class Command(SteplabelCommand):
    help = "Audit a source of suggestions, and accept the labels that it is sure enough of."

    def add_arguments(self, parser: CommandParser) -> None:
        add, action = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
        add("--project", metavar="SLUG", type=text, required=True, help="the project")
        add(
            "--source",
            metavar="NAME",
            type=text,
            help="the source to audit; without it, list the audits",
        )
        add(
            "--max-error",
            metavar="SHARE",
            type=share,
            help="the share of the whole pool that may be wrong; default: "
            f"{pools.DEFAULT_MAX_ERROR}",
        )
        add(
            "--audit",
            metavar="N",
            type=positive,
            help=f"how many traces people label; default: {pools.DEFAULT_AUDIT_SIZE}",
        )
        action("--estimate", action="store_true", help="show the likely saving, and stop")
        action(
            "--again",
            action="store_true",
            help="start a new audit, even if the same one is finished",
        )
        action(
            "--finish",
            action="store_true",
            help="settle the audit now, counting its unlabelled traces as wrong",
        )
        action("--cancel", action="store_true", help="end the audit, and accept nothing")
        action(
            "--undo",
            metavar="ID",
            type=positive,
            nargs="?",
            const=True,
            help="return the accepted traces to the queue",
        )
        add("--background", action="store_true", help="let a worker prepare the audit")

    def run(self, **options: Any) -> None:
        project = settings.find(options["project"])
        if action := next((name for name in verdicts.ACTIONS if options[name]), None):
            acceptance = _meant(project, options["source"], options["undo"])
            verdicts.ACTIONS[action](acceptance)
            self.report(acceptance)
        elif options["source"] is not None:
            audit = min(options["audit"] or pools.DEFAULT_AUDIT_SIZE, pools.MAX_AUDIT_SIZE)
            asked = AuditOptions(
                options["source"], options["max_error"] or pools.DEFAULT_MAX_ERROR, audit
            )
            if options["estimate"]:
                estimate = reports.estimate(project, asked)
                self.result(estimate, printable(estimate.message))
            else:
                self.audit(project, asked, options["again"], not options["background"])
        elif any(options[name] for name in _NEED_SOURCE):
            raise UsageError("Name the source to audit with --source.")
        else:
            listed = reports.listed(project)
            self.result(listed, "\n".join(map(_line_of, listed.acceptances)) or "No audits yet.")

    def audit(
        self, project: Project, asked: AuditOptions, again: bool, in_foreground: bool
    ) -> None:
        rebuild.run_pending(project)
        acceptance, is_new = audit.start_audit(
            project, asked, again=again, in_foreground=in_foreground
        )
        if acceptance.state == Acceptance.State.DONE and not is_new:
            self.note("This is the audit that you asked for before. --again starts another.")
        is_ours = in_foreground and acceptance.state == Acceptance.State.FREEZING
        if is_ours and (job := acceptance.job):
            if job.state in (Job.State.STOPPED, Job.State.FAILED):
                lifecycle.resume(job)
            run_here(job)
            acceptance.refresh_from_db()
        self.report(acceptance)
        if is_ours and acceptance.state in (Acceptance.State.FREEZING, Acceptance.State.CANCELLED):
            sys.exit(1)

    def report(self, acceptance: Acceptance) -> None:
        report = reports.report_on(acceptance)
        rebuild.run_pending(acceptance.project)  # there may be no worker to do it
        lines = [f"Acceptance {report.id}: {report.message}"]
        if report.let_through:
            lines.append(report.doubt or acceptance.promise)
        if report.accepted and report.estimated_error is not None:
            lines.append(f"Among the accepted alone, about {report.estimated_error:.1%} are wrong.")
        if report.rare_ratings:
            lines.append(report.rare_ratings.sentences)
        self.result(report, printable("\n".join(lines)))


def _meant(project: Project, source: str | None, undo: int | None) -> Acceptance:
    if undo is None:
        current = audit.under_way(project)
        if current is None or source not in (None, current.source):
            raise ConflictError(f"No audit{f' of “{source}”' if source else ''} is under way.")
        return current
    if undo is not True:
        return audit.get_acceptance(project, undo)
    standing = [
        each for each in pools.current_acceptances(project) if source in (None, each.source)
    ]
    if len(standing) > 1:
        numbers = ", ".join(str(each.pk) for each in standing)
        raise UsageError(f"Say which acceptance to undo: --undo with one of {numbers}.")
    if not standing:
        raise ConflictError("There are no accepted labels to undo.")
    return standing[0]


def _line_of(report: AcceptanceReport) -> str:
    state = "in doubt" if report.doubt else report.state
    figures = f"{report.accepted:,} of {report.pool:,} accepted, limit {report.error_limit}"
    return printable(f"{report.id:<5}{state:<11}{report.source}: {figures}")
