from .access import Access
from .context import ServerContext
from .counters import MAX_DAILY_LABEL_SETS
from .destination import WorkspaceDestination
from .jobs import JOBS, PeriodicJob, running_jobs
from .limits import RequestExecutor
from .otlp import receive
from .process import log_as_json
from .project_admin import Projects
from .prompts_api import PromptRequest
from .routes import TASKS_API_PATHS, create_app
from .scores_api import ScoreRequest
from .server_metrics import REGISTRY
from .services import SERVICES

__all__ = [
    "JOBS",
    "MAX_DAILY_LABEL_SETS",
    "REGISTRY",
    "SERVICES",
    "TASKS_API_PATHS",
    "Access",
    "PeriodicJob",
    "Projects",
    "PromptRequest",
    "RequestExecutor",
    "ScoreRequest",
    "ServerContext",
    "WorkspaceDestination",
    "create_app",
    "log_as_json",
    "receive",
    "running_jobs",
]
