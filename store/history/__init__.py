"""The tables behind the SQL views. They are written in the append, and outlive pruning.

An imported range starts in mid-history, so no update may count on an earlier row being there.
"""
