"""The entry point of workers: the handler of each kind of job, and the periodic tasks."""

from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from django.db import close_old_connections, connection

from annotate import audit_log
from annotate.acceptance import audit
from annotate.acceptance import schedule as audit_schedule
from annotate.combined import refit
from annotate.exports import snapshots
from annotate.imports import undo, uploads
from annotate.jobs import lifecycle
from annotate.jobs.runner import JobHandler, JobRunner, shutdown_requested
from annotate.models import Job
from annotate.prelabels import automatic, generation, outcomes, servers
from annotate.prelabels import job as prelabel_job
from annotate.projects import deletion
from annotate.quality import statistics
from annotate.queue import rebuild
from annotate.reward_models import best_of_n, rescore, schedule, train_job
from annotate.webhooks import delivery
from inference.reward.loader import release_memory

_SERVERS_AT_ONCE, _POLL_SECONDS = 16, 0.2

HANDLERS: dict[str, JobHandler] = {
    uploads.KIND: uploads.work,
    undo.KIND: undo.work,
    snapshots.KIND: snapshots.work,
    generation.KIND: generation.work,
    outcomes.KIND: outcomes.work,
    prelabel_job.KIND: prelabel_job.work,
    prelabel_job.TRIAL: prelabel_job.work,
    servers.KIND: servers.work,
    Job.TRAIN: train_job.work,
    rescore.KIND: rescore.work,
    best_of_n.KIND: best_of_n.work,
    audit.KIND: audit.create_pool,
    deletion.KIND: deletion.purge,
    statistics.KIND: statistics.work,
    refit.KIND: refit.work,
    rebuild.KIND: rebuild.work,
    audit_schedule.KIND: audit_schedule.work,
}


def work_on(job: Job) -> None:
    JobRunner(job).work(HANDLERS[job.kind])
    if job.queue == Job.Queue.TRAINING:
        release_memory()


def drain(*queues: str) -> bool:
    """Work until these queues have nothing ready. Return whether they had anything.

    Each model server's jobs run in a thread of their own, so that its trouble delays no others.
    """
    has_worked = False
    running: dict[Future[None], JobRunner] = {}
    with ThreadPoolExecutor(_SERVERS_AT_ONCE) as threads:
        try:
            while (job := _next_job(queues, list(running.values()))) or running:
                has_worked = True
                if job is None:
                    for ended in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                        del running[ended]
                        ended.result()
                elif job.queue == Job.Queue.PRELABEL:
                    runner = JobRunner(job)
                    running[threads.submit(_work_in_thread, runner)] = runner
                else:
                    work_on(job)
        finally:
            for runner in running.values():
                runner.is_over.set()
    return has_worked


def _next_job(queues: tuple[str, ...], running: list[JobRunner]) -> Job | None:
    if shutdown_requested.is_set() or len(running) >= _SERVERS_AT_ONCE:
        return None
    ready = lifecycle.ready_jobs().filter(queue__in=queues, kind__in=HANDLERS)
    busy = [runner.job.server_key for runner in running]
    return ready.exclude(queue=Job.Queue.PRELABEL, server_key__in=busy).first()


def _work_in_thread(runner: JobRunner) -> None:
    try:
        runner.work(HANDLERS[runner.job.kind])
    finally:
        connection.close()


def wake(queue: str) -> None:
    """The Celery task."""
    close_old_connections()
    drain(queue)


@audit_log.acting("worker")
def run_periodic_tasks() -> None:
    """What the scheduler does when something has happened. Slow work is queued as a job."""
    lifecycle.expire_leases()
    automatic.follow_imports()
    rebuild.start_what_is_due()
    audit_schedule.start_what_is_due()
    refit.start_what_is_due()
    schedule.start_what_is_due()
    statistics.start_what_is_due()
    deletion.start_what_is_due()
    delivery.prune()
