"""Findings as text: for a terminal, as JSON, as CSV and as a page."""

from skevalopt.offline._render._display import printable, render_plain
from skevalopt.offline._render._formats import csv_pieces, json_pieces
from skevalopt.offline._render._html import render_html
from skevalopt.offline._render._terminal import render_tables
