from .cache import CacheEntry, CacheLookup, CacheStore
from .daily_budget import DailySpending, DailyUse
from .rate_limits import BucketDraw, RateLimits

__all__ = ["BucketDraw", "CacheEntry", "CacheLookup", "CacheStore", "DailySpending", "DailyUse", "RateLimits"]
