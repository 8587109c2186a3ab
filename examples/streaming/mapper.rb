#!/usr/bin/env ruby
STDIN.each_line { |line| line.split.each { |word| puts "#{word}\t1" } }
