"""`review_campaign`, and a review's figures, text and plots."""

from emcm_plugin.campaign.review.assembly import review_campaign

__all__ = ["review_campaign"]
