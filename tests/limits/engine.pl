#!/usr/bin/perl
# Stands in for the docker and podman clients and their engine, after Docker's reference for the
# global options, `run`, `ps` and `rm`. It refuses every option that it does not know.
#
# An engine is a directory beside this program, named by --host, --context or DOCKER_HOST, and a
# container is a file in it that holds its name and labels. Nothing but `rm`, or `run --rm` whose
# command has ended, removes that file, so it outlives a killed client as a container does.
# Each call is a line of the file `calls`. Other files beside this program make it misbehave.
use strict;
use warnings;
use File::Basename qw(basename dirname);
use Getopt::Long qw(:config require_order bundling no_ignore_case no_auto_abbrev);

my $home = dirname($0);

sub fail { print STDERR "docker: $_[1]\n"; exit $_[0] }
sub lines { open my $file, '<', $_[0] or return; chomp(my @lines = <$file>); @lines }
sub append { open my $file, '>>', $_[0] or die "$_[0]: $!"; print $file $_[1]; close $file }
sub wait_while { select undef, undef, undef, 0.01 while -e "$home/$_[0]" }

append("$home/calls", "$$ @ARGV\n");
GetOptions(\my %global, 'host|H=s', 'context|c=s', 'log-level|l=s', 'debug|D') or exit 125;
my $engine = "$home/engines/" . ($global{host} // $global{context} // $ENV{DOCKER_HOST} // 'default');
fail(1, 'cannot connect to the daemon') if -e "$home/down";
mkdir for "$home/engines", $engine;
shift if $ARGV[0] eq 'container';
my $verb = shift;

sub containers { map { basename $_ } glob "$engine/*" }
sub has { my ($id, $line) = @_; grep { $_ eq $line } lines("$engine/$id") }

if ($verb eq 'run') {
    my %run = (label => []);
    GetOptions(\%run, 'name=s', 'cidfile=s', 'label|l=s@', 'env|e=s@', 'rm', 'init', 'interactive|i')
        or exit 125;
    my ($image, @command) = @ARGV;
    my $id = join '', map { sprintf '%x', rand 16 } 1 .. 64;
    my $name = $run{name} // $id;
    fail(125, 'container ID file found') if $run{cidfile} && -e $run{cidfile};
    fail(125, "the name $name is already in use") if grep { has($_, "name $name") } containers();
    my $create = sub {
        append("$engine/.$id", join '', map { "$_\n" } "name $name", map { "label $_" } @{ $run{label} });
        rename "$engine/.$id", "$engine/$id";
    };
    # The engine is slow to create the container, and does so just after it is first looked for.
    if (unlink "$home/slow") {
        append("$engine/.pending", "name $name\nlabel $run{label}[0]\n");
        append("$home/asked", $$);
        sleep 600;
    }
    $create->();
    append($run{cidfile}, $id) if $run{cidfile};
    system { $command[0] } @command;
    unlink "$engine/$id" if $run{rm};
    exit($? & 127 ? 128 + ($? & 127) : $? >> 8);
} elsif ($verb eq 'ps') {
    GetOptions(\my %ps, 'all|a', 'quiet|q', 'no-trunc', 'filter|f=s') or exit 125;
    fail(125, 'only --all --quiet is imitated') unless $ps{all} && $ps{quiet} && !@ARGV;
    my ($label) = $ps{filter} =~ /^label=(.*)/ or fail(1, 'invalid filter');
    my @found = grep { has($_, "label $label") || -e "$home/unfiltered" } containers();
    print substr($_, 0, $ps{'no-trunc'} ? 64 : 12), "\n" for @found;
    rename "$engine/.pending", "$engine/" . 'e' x 64;
} elsif ($verb eq 'rm') {
    GetOptions(\my %rm, 'force|f', 'volumes|v') or exit 125;
    fail(1, 'the container is running') unless $rm{force};
    fail(1, 'removal is already in progress') if unlink "$home/busy";
    wait_while('stuck');
    for my $wanted (@ARGV) {
        unlink map { "$engine/$_" } grep { /^\Q$wanted/ || has($_, "name $wanted") } containers();
    }
} else {
    fail(1, "unknown command: $verb");
}
