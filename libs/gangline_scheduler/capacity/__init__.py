"""Quota, pools and nodes: what is held, and whether more fits."""
