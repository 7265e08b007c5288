"""Payoffs of sums of variables: their circuits of polynomial size, and their exact means."""
