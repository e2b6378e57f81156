from django.urls import path
from drf_spectacular.views import SpectacularJSONAPIView

from annotate.api import (
    acceptance,
    audit_log,
    batches,
    exports,
    imports,
    jobs,
    labelling,
    prelabels,
    projects,
    quality,
    review,
    reward_models,
    sources,
    traces,
)

app_name = "api"

urlpatterns = [
    # Django tries them in turn, so the most frequent come first.
    path("v1/assignments/<int:assignment>/submit/", labelling.submit, name="submit"),
    path("v1/assignments/<int:assignment>/draft/", labelling.draft, name="draft"),
    path("v1/projects/<slug:slug>/next/", labelling.next_trace, name="next"),
    path("v1/projects/<slug:slug>/score/", reward_models.score, name="score"),
    path("v1/schema/", SpectacularJSONAPIView.as_view(), name="schema"),
    path("v1/projects/", projects.collection, name="projects"),
    path("v1/projects/<slug:slug>/", projects.detail, name="project"),
    path("v1/projects/<slug:slug>/delete/", projects.delete, name="delete_project"),
    path("v1/projects/<slug:slug>/undelete/", projects.undelete, name="undelete_project"),
    path("v1/projects/<slug:slug>/imports/", imports.collection, name="import"),
    path("v1/projects/<slug:slug>/imports/<int:import_id>/undo/", imports.undo_import, name="undo"),
    path("v1/projects/<slug:slug>/exports/<str:format_name>/", exports.export, name="export"),
    path(
        "v1/projects/<slug:slug>/exports/<str:format_name>/report/",
        exports.export_report,
        name="export_report",
    ),
    path("v1/projects/<slug:slug>/snapshots/", exports.snapshot_list, name="snapshots"),
    path("v1/projects/<slug:slug>/snapshots/<str:name>/", exports.snapshot, name="snapshot"),
    path("v1/projects/<slug:slug>/traces/", traces.collection, name="traces"),
    path("v1/projects/<slug:slug>/traces/actions/", traces.act, name="act_on_traces"),
    path("v1/projects/<slug:slug>/traces/<slug:trace_id>/", traces.detail, name="trace"),
    path(
        "v1/projects/<slug:slug>/traces/<slug:trace_id>/split/", traces.split_again, name="resplit"
    ),
    path(
        "v1/projects/<slug:slug>/traces/<slug:trace_id>/images/<str:name>",
        traces.image,
        name="image",
    ),
    path(
        "v1/projects/<slug:slug>/traces/<slug:trace_id>/reference/",
        traces.correct_reference,
        name="reference",
    ),
    path("v1/projects/<slug:slug>/traces/<slug:trace_id>/tree/", traces.tree, name="tree"),
    path("v1/projects/<slug:slug>/traces/<slug:trace_id>/ruling/", review.rule, name="rule"),
    path("v1/projects/<slug:slug>/traces/<slug:trace_id>/gold/", review.gold_key, name="gold_key"),
    path("v1/projects/<slug:slug>/batches/", batches.collection, name="batches"),
    path("v1/projects/<slug:slug>/batches/<int:batch_id>/", batches.detail, name="batch"),
    path(
        "v1/projects/<slug:slug>/batches/<int:batch_id>/take-back/",
        batches.take_back,
        name="take_back_batch",
    ),
    path("v1/projects/<slug:slug>/review/", review.waiting, name="review"),
    path("v1/projects/<slug:slug>/review/next/", review.next_case, name="next_case"),
    path("v1/projects/<slug:slug>/gold/", review.gold_list, name="gold"),
    path("v1/projects/<slug:slug>/annotators/", review.annotators, name="annotators"),
    path(
        "v1/projects/<slug:slug>/annotators/<int:annotator_id>/",
        review.change_annotator,
        name="annotator",
    ),
    path("v1/projects/<slug:slug>/generate/", prelabels.generate, name="generate"),
    path("v1/assignments/<int:assignment>/", labelling.show, name="assignment"),
    path("v1/assignments/<int:assignment>/revise/", labelling.revise, name="revise"),
    path("v1/assignments/<int:assignment>/skip/", labelling.skip, name="skip"),
    path("v1/assignments/<int:assignment>/resume/", labelling.resume, name="resume"),
    path("v1/projects/<slug:slug>/prelabel/", prelabels.prelabel, name="prelabel"),
    path("v1/projects/<slug:slug>/sources/", sources.source_list, name="sources"),
    path("v1/projects/<slug:slug>/sources/compare/", sources.compare, name="compare_sources"),
    path("v1/projects/<slug:slug>/sources/<int:source_id>/", sources.source, name="source"),
    path("v1/projects/<slug:slug>/quality/", quality.quality, name="quality"),
    path("v1/projects/<slug:slug>/acceptances/", acceptance.collection, name="acceptances"),
    path(
        "v1/projects/<slug:slug>/acceptances/estimate/", acceptance.estimate, name="estimate_saving"
    ),
    path(
        "v1/projects/<slug:slug>/acceptances/<int:acceptance_id>/",
        acceptance.detail,
        name="acceptance",
    ),
    path(
        "v1/projects/<slug:slug>/acceptances/<int:acceptance_id>/change/",
        acceptance.change,
        name="change_acceptance",
    ),
    path("v1/projects/<slug:slug>/trail/", audit_log.events, name="trail"),
    path("v1/projects/<slug:slug>/trail/download/", audit_log.download, name="download_trail"),
    path("v1/projects/<slug:slug>/send-back/", reward_models.send_back, name="send_back"),
    path(
        "v1/projects/<slug:slug>/models/<int:number>/best-of-n/",
        reward_models.measure_best_of_n,
        name="best_of_n",
    ),
    path("v1/projects/<slug:slug>/train/", reward_models.train, name="train"),
    path(
        "v1/projects/<slug:slug>/train/settings/", reward_models.training_settings, name="training"
    ),
    path("v1/projects/<slug:slug>/models/", reward_models.collection, name="models"),
    path("v1/projects/<slug:slug>/models/roll-back/", reward_models.roll_back, name="roll_back"),
    path("v1/projects/<slug:slug>/models/<int:number>/", reward_models.detail, name="model"),
    path(
        "v1/projects/<slug:slug>/models/<int:number>/promote/",
        reward_models.promote,
        name="promote",
    ),
    path(
        "v1/projects/<slug:slug>/models/<int:number>/download/",
        reward_models.files,
        name="model_files",
    ),
    path("v1/projects/<slug:slug>/jobs/", jobs.collection, name="jobs"),
    path("v1/jobs/<int:job_id>/", jobs.detail, name="job"),
    path("v1/jobs/<int:job_id>/cancel/", jobs.cancel, name="cancel_job"),
    path("v1/jobs/<int:job_id>/resume/", jobs.resume, name="resume_job"),
    path("v1/site/", prelabels.site_settings, name="site"),
    path("v1/servers/", prelabels.server_list, name="servers"),
    path("v1/servers/<slug:name>/test/", prelabels.test_server, name="test_server"),
]
