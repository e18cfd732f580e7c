from .filters import PrivacyFilter, filter_for_rules, without_content, workspace_filter
from .rules import PrivacyRules, pseudonym

__all__ = ["PrivacyFilter", "PrivacyRules", "filter_for_rules", "pseudonym", "without_content", "workspace_filter"]
