from annotate.models.jobs import Batch, Job
from annotate.models.labelling import Annotation, Annotator, Assignment
from annotate.models.people import ApiToken, Invitation, Membership, Role, SignInAttempt, User
from annotate.models.projects import Guidelines, Project
from annotate.models.servers import ModelServer
from annotate.models.snapshots import Snapshot
from annotate.models.suggestions import AutomaticRun, StoredReply, Suggestion, SuggestionRun
from annotate.models.traces import Import, Problem, Sighting, Trace, TraceText
from annotate.models.versions import Forecast, ModelVersion

__all__ = [
    "Annotation",
    "Annotator",
    "ApiToken",
    "Assignment",
    "AutomaticRun",
    "Batch",
    "Forecast",
    "Guidelines",
    "Import",
    "Invitation",
    "Job",
    "Membership",
    "ModelServer",
    "ModelVersion",
    "Problem",
    "Project",
    "Role",
    "Sighting",
    "SignInAttempt",
    "Snapshot",
    "StoredReply",
    "Suggestion",
    "SuggestionRun",
    "Trace",
    "TraceText",
    "User",
]
