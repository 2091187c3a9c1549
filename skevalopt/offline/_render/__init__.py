"""Findings as text: for a terminal, as Markdown, as CSV and as a page."""

from skevalopt.offline._render._csv import csv_pieces
from skevalopt.offline._render._html import render_html
from skevalopt.offline._render._markdown import render_markdown
from skevalopt.offline._render._terminal import render_plain, render_tables
