name: three-teams
