"""Refusals before the spend. They read exact rows, so they may stop a run but never steer it."""
