"""Loads the rules, and answers: would this provider take this node, and if not, why?"""
